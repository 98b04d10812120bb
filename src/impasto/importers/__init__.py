"""Other projects' checkpoints, as tables from their names to ours. No model knows of them."""
