"""Sweeps: a run for each combination of some settings, side by side."""
