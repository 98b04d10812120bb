"""Autoregressive priors over a tokenizer's tokens."""
