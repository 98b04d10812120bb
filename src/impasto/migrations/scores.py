"""The results in evaluation/scores.json, as earlier releases wrote them."""

from typing import Any


def upgraded_result(result: dict[str, Any]) -> dict[str, Any]:
    """One result of `eval`, with the keys that the earliest did not store."""
    return {"options": {}, "warnings": []} | result
