"""Health checks that recipes run on their log. Each gives warnings by name, with a remedy."""

import math
import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from torch import Tensor

from impasto.core.recipe_monitoring import Row

# Young adversarial networks pass through all of these states, and come out again.
_WINDOW = 200


def _recent(rows: Sequence[Row], key: str) -> list[Row]:
    """The rows with `key` that span the last `_WINDOW` steps, if the run is that old."""
    recent: list[Row] = []
    for row in reversed(rows):
        if row.get(key) is not None:
            recent.append(row)
            if row["step"] <= recent[0]["step"] - _WINDOW:
                return recent
    return []


def won_discriminator(rows: Sequence[Row]) -> dict[str, str]:
    """Warn if the discriminator's loss, which is about 1 when it guesses, has stayed near 0."""
    recent = _recent(rows, "discriminator/loss")
    if not recent:
        return {}
    terms = (re.fullmatch(r"(discriminator/(?:\w+_)?)fake", key) for key in recent[0])
    for name in (match[1] for match in terms if match):
        losses = [row[f"{name}real"] + row[f"{name}fake"] for row in recent[:-1]]
        if max(losses) < 0.05:
            return {
                "discriminator": (
                    f"the discriminator has won: for {_WINDOW} steps its loss has been about "
                    f"{fmean(losses):.2g}, so it teaches the generator little. Lower "
                    "optimizers.discriminator.lr, or raise the generator's."
                )
            }
    return {}


def memorising_discriminator(rows: Sequence[Row]) -> dict[str, str]:
    """Warn if the discriminator accepts its training pictures, but rejects held-out ones."""
    keys = "discriminator/real_score", "discriminator/fake_score", "validation/real_score"
    scores = [[row[key] for key in keys] for row in _recent(rows, keys[2]) if keys[0] in row]
    if scores and all(real - held > 0.7 * (real - fake) > 0.7 for real, fake, held in scores):
        return {
            "memorising": (
                "the discriminator has learned the training pictures by heart, and takes held-out "
                "ones for fakes. Add data, or set augment=[color,translation,cutout]."
            )
        }
    return {}


def moments(name: str, images: Tensor) -> dict[str, Tensor]:
    """For `validate`: what `spread` needs, as means that do not depend on the batches."""
    return {f"{name} mean": images.mean(0), f"{name} square": images.square().mean()}


def spread(means: Mapping[str, Any], name: str) -> float:
    """The root mean square of the pictures' distance from their own mean."""
    return math.sqrt(max(0.0, means[f"{name} square"] - (means[f"{name} mean"] ** 2).mean()))


def with_variety(means: Mapping[str, Any], drawn: float) -> dict[str, float]:
    """The plain means, and `variety`: the spread `drawn`, as a share of that of `real`."""
    scores = {name: float(mean.mean()) for name, mean in means.items() if " " not in name}
    real = spread(means, "real")
    if real > 0.01:
        scores["variety"] = drawn / real
    return scores


def collapsed_modes(rows: Sequence[Row], remedy: str) -> dict[str, str]:
    """Warn if the results have stayed far less varied than the data."""
    varieties = [row["validation/variety"] for row in _recent(rows, "validation/variety")]
    if varieties and max(varieties) < 0.1:
        return {
            "collapse": (
                f"mode collapse: the results are nearly all one picture, with {varieties[0]:.0%} "
                f"of the variety of the data. {remedy}"
            )
        }
    return {}


def overfitting(rows: Sequence[Row], score: str, remedy: str) -> dict[str, str]:
    """Warn if the held-out `score` has got worse, or has stalled far above the training loss."""
    key = f"validation/{score}"
    trained = [row for row in rows if row.get("main/loss") is not None]
    validated = [row for row in trained if row.get(key) is not None]
    if not validated:
        return {}
    best = min(validated, key=lambda row: row[key])
    last = validated[-1]
    is_worse = all(
        row[key] > 1.03 * best[key] and row["step"] > best["step"] for row in validated[-2:]
    )
    if is_worse and last["main/loss"] < best["main/loss"]:
        sign = (
            f"since step {best['step']} the training loss has fallen, but the held-out {score} "
            f"has risen from {best[key]:.3g} to {last[key]:.3g}. Use RUN/best."
        )
    elif score == "loss" and _has_gap(trained, validated):  # other scores have another scale
        sign = (
            f"the loss is {last['main/loss']:.3g} on the training data, but {last[key]:.3g} on "
            "held-out data. A shorter validation.every may find a better RUN/best."
        )
    else:
        return {}
    advice = f"Next time, add data, {remedy}, or train for less time."
    return {"overfitting": f"overfitting: {sign} {advice}"}


def _has_gap(trained: Sequence[Row], validated: Sequence[Row]) -> bool:
    """Whether the held-out loss is far above the training loss.

    That is the only sign of a model that had overfitted by its first validation.
    Held-out data may simply be harder, and an averaged model lags. So the gap counts only after
    many epochs, if it is wide, and if the held-out loss is not falling fast.
    """
    last = validated[-1]
    held_out = last["validation/loss"]
    training = max(r["main/loss"] for r in trained if 0.9 <= r["step"] / last["step"] <= 1)
    before = validated[-2:][0]["validation/loss"]
    is_wide = held_out > 3 * training > 0 and held_out > 0.8 * before
    matters = held_out - training > 0.03 * trained[0]["main/loss"]  # unless both are all but 0
    return bool(is_wide and matters and last.get("epoch", 0) >= 30)
