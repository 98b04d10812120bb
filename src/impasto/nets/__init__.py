"""Whole networks, each chosen in the settings by name."""
