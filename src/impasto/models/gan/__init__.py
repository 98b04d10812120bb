"""Generative adversarial networks, unconditional, by class or by text."""
