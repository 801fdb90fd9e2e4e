"""rsl_rl, which Isaac Lab, mjlab, legged_gym and Genesis train with."""
