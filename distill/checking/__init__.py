"""`check`: whether a robot's policy works as its task file describes it, and if not, why not."""
