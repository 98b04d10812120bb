"""Checkpoints, and the header of best/, as earlier releases wrote them."""

from typing import Any


def upgraded_state(state: dict[str, Any]) -> dict[str, Any]:
    """A learner's state, with what the earliest checkpoints did not store."""
    # No batch has the size 0, so the settings choose the micro-batch.
    return {"micro_batch": [0, 0, 0], "measured_precision": "fp32"} | state


def upgraded_best(header: dict[str, Any], score: str | None) -> dict[str, Any]:
    """The header of best/, which once was always chosen by the recipe's own validation `score`."""
    return {"by": f"validation/{score}", "method": ""} | header
