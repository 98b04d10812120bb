"""Contracts and small tools that every other package builds on."""
