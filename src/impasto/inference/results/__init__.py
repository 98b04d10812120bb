"""The files that `sample`, `walk`, `inpaint` and `encode` write, and the jobs that write them."""
