"""Diffusion on piano rolls."""
