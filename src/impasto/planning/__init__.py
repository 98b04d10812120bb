"""Deciding a run, one way: request, survey of the data, method, sizes, and a frozen plan."""
