"""Which of a dataset's files are trained on, and their splits and classes, by names and tables."""
