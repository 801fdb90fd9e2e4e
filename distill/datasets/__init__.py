"""Reading recordings, and users' tables and arrays, as data sets for behavioural cloning."""
