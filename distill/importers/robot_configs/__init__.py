"""The files that robots' makers ship beside a policy, read in the words of a task file."""
