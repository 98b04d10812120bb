"""The network of efficient-t2i, and the importer of its checkpoints."""
