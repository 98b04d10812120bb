"""A model's or a run's `DataSpec`, as earlier releases stored it."""

from typing import Any


def upgraded_spec(stored: dict[str, Any]) -> dict[str, Any]:
    """Drop the empty sections of other kinds of data, and the version of the reader of pairs."""
    spec = dict(stored)
    for section in ("domains", "roll"):
        if spec.get(section) is None:
            spec.pop(section, None)
    if isinstance(domains := spec.get("domains"), dict):
        spec["domains"] = {key: value for key, value in domains.items() if key != "version"}
    if isinstance(tokenizer := spec.get("tokenizer"), dict) and isinstance(
        tokenizer.get("data"), dict
    ):
        spec["tokenizer"] = tokenizer | {"data": upgraded_spec(tokenizer["data"])}
    return spec
