"""A program as a TorchScript file."""
