"""Recorded data: tables and arrays as people save them, and what they mean."""
