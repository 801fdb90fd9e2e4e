"""A legged robot as data: its controller, its model and its task file."""
