"""Captions: finding them among a dataset's files, and their vectors."""
