"""PixelSNAIL, the prior of VQ-VAE-2."""
