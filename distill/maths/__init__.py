"""Returns, action distributions, running moments and schedules."""
