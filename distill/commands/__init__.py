"""One function for each command: it reads the arguments, and hands the work on."""
