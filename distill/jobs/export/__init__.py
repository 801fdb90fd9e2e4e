"""Exporting a policy, and checking the exported file."""
