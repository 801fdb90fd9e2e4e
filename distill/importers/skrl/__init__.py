"""skrl's PyTorch agents, which Isaac Lab can train with."""
