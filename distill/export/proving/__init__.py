"""Proving an exported file: against its policy, on a target, and in closed loop."""
