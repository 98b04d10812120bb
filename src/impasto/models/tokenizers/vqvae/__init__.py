"""Hierarchical vector-quantized autoencoders: VQ-VAE-2, and VQGAN."""
