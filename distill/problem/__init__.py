"""What a student is asked to do: its teachers, their environments, and the disturbances."""
