"""Compiled kernels that accelerate MLPs. Torch defines what they compute."""
