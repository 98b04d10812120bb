"""Stateless mathematics: noise processes, samplers, losses and augmentations."""
