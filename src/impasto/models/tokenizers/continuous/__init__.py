"""Continuous autoencoders, for latent diffusion."""
