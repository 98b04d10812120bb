"""The Gumbel-softmax discrete VAE."""
