"""A run, from its settings and data to its folder: where data, recipe and engine meet."""
