"""Exporting a policy, and proving the file."""
