"""What loaded models share: their base classes, sampling, tiling, and the writers of results."""
