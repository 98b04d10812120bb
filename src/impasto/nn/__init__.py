"""Layers, networks and pure functions that two or more families use."""
