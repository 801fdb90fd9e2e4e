"""A robot's whole controller, from sensor readings to joint targets, around its network."""
