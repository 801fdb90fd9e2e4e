"""One batched interface to environments, and its back ends."""
