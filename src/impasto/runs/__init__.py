"""The run folder: its settings, its record, its code and its scores."""
