"""A policy in integers alone: lowering to them, a reference in Python, and C."""
