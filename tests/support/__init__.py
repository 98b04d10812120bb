"""What several test files share, one job to a module."""
