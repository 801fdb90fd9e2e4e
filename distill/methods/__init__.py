"""The training methods. Each has its own file or folder, and all run on the one loop."""
