"""A run's report, and comparisons of runs."""
