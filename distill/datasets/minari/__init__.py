"""Minari's data sets, read and written without Minari."""
