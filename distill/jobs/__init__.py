"""What the trainer trains for each command, and how the result is judged."""
