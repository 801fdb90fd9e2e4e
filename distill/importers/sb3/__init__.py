"""Stable-Baselines3 and RL Zoo."""
