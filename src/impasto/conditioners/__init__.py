"""Modules that turn fields of a batch into a `Condition`."""
