"""One file a method; all run on the loop in distill.training."""
