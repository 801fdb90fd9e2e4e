"""The report on a student: its measurements, and the commands that it advises."""
