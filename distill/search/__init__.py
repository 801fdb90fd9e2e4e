"""The search for the smallest student."""
