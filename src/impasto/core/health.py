"""Health checks that recipes run on their log. Each gives warnings by name, with a remedy."""

import math
import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from torch import Tensor

from impasto.core.recipe import Row

# Young adversarial networks pass through all of these states, and come out again.
_WINDOW = 200
MOST_COPIES = 0.1


def _recent(rows: Sequence[Row], key: str) -> list[Row]:
    """The rows with `key` that span the last `_WINDOW` steps, if the run is that old."""
    found: list[Row] = []
    for row in reversed(rows):
        if row.get(key) is not None:
            found.append(row)
            if row["step"] <= found[0]["step"] - _WINDOW:
                return found
    return []


def won_discriminator(rows: Sequence[Row]) -> dict[str, str]:
    """Warn if the discriminator's loss, which is about 1 when it guesses, has stayed near 0."""
    recent = _recent(rows, "discriminator/loss")
    terms = (re.fullmatch(r"(discriminator/(?:\w+_)?)fake", key) for key in (*recent, {})[0])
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
    return scores | ({"variety": drawn / real} if real > 0.01 else {})


def collapsed_modes(rows: Sequence[Row], remedy: str) -> dict[str, str]:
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
    """Two validations in a row are clearly worse than the best, while training has gone on well."""
    key = f"validation/{score}"
    validated = [
        row for row in rows if row.get(key) is not None and row.get("main/loss") is not None
    ]
    if len(validated) < 3:
        return {}
    best = min(validated, key=lambda row: row[key])
    is_worse = all(
        row[key] > 1.03 * best[key] and row["step"] > best["step"] for row in validated[-2:]
    )
    if is_worse and validated[-1]["main/loss"] < best["main/loss"]:
        return {
            "overfitting": (
                f"overfitting: since step {best['step']} the training loss has fallen, but the "
                f"held-out {score} has risen from {best[key]:.3g} to {validated[-1][key]:.3g}. Use "
                f"RUN/best. Next time, add data, {remedy}, or train for less time."
            )
        }
    return {}


def copying(share: float) -> str:
    return (
        f"memorising: {share:.0%} of the samples are copies of training images. Add data, use an "
        "earlier model, or train for less time."
    )
