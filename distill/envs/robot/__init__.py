"""Legged robots from a task file: an MJCF model, an observation, a PD loop and a command."""
