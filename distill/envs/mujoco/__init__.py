"""Tasks that are stepped in batches by `mujoco.batch`."""
