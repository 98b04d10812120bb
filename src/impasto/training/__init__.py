"""Carrying out a plan: building its recipe and data, and handing them to the engine."""
