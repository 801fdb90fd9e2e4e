"""Training on several processes (ranks) through torch.distributed."""
