"""Diffusion and flow matching on images."""
