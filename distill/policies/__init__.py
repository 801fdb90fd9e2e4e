"""Policies, their networks, and the policy file."""
