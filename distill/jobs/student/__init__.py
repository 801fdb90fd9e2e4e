"""Training a student: from a teacher that labels its own steps, or from a data set."""
