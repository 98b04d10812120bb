"""The kind of data that has two domains of pictures, paired or not."""
