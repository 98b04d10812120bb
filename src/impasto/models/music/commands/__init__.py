"""`sample` and `inpaint` for music: the files that they read and write."""
