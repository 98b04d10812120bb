"""Decoding pictures and stacks, with all that their files say about them."""
