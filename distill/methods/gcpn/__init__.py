"""Graph generation: the graph-convolutional policy network (You et al. 2018)."""
