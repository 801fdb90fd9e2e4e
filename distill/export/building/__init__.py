"""Building an exported file: its program, calibration and self-test."""
