"""What is kept on disk: atomic writes, model folders, the cache folder and the hub."""
