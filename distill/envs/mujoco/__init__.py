"""Gymnasium's MuJoCo tasks, stepped in batches by `mujoco.batch`."""
