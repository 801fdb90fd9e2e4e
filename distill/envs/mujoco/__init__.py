"""Gymnasium's MuJoCo tasks on MuJoCo's own threaded stepper."""
