"""What the families share in choosing their default settings. Each keeps its own numbers."""
