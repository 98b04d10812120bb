"""Modules that turn a batch's class or text into a `Condition`."""
