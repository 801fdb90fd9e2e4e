"""Looking into a finished student: where it does worst, why, and what would help."""
