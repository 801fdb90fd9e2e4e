"""The trainer and the one loop: collecting rollouts, and gradient steps."""
