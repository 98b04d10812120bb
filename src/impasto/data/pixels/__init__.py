"""Decoding, caching and batching pictures, for every kind of data that is made of them."""
