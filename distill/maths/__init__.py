"""Pure functions: returns, distributions, schedules and scores."""
