"""Training a teacher: from rewards, from reference motion, or to build graphs."""
