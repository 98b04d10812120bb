"""From files, or a PyTorch dataset, to batches."""
