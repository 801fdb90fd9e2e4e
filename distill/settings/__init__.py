"""Typed settings, their presets, and how they are resolved."""
