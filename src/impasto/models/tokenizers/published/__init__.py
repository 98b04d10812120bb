"""Other projects' autoencoders, layer for layer, and the importers of their weights."""
