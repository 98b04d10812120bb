"""The public functions. Each is behind the command of its name."""
