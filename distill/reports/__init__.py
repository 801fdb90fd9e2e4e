"""Curves and tables."""
