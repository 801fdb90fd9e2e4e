"""Continuing a run."""
