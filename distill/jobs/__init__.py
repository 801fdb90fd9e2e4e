"""What a user asks for: each job builds the parts from settings."""
