"""Generative adversarial networks, unconditional or by class."""
