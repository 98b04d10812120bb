"""What all judges share: choosing among their scores, and saying how each was measured."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from impasto.core.batches import Batches, fixed_choice
from impasto.core.errors import UserError, suggestion
from impasto.core.recipe import Batch, Sheet
from impasto.evaluation import distributions
from impasto.evaluation.features import Backbone

HIGHER_IS_BETTER = (
    *("precision", "recall", "class_accuracy", "caption_match", "psnr", "ssim", "layout"),
    *("usage", "perplexity", "pitch_overlap", "duration_overlap", "density_overlap"),
    "onsets_in_chord",
)
DISTANCES = ("frechet_distance", "kernel_distance", "precision", "recall")
_AT_ONCE = 64


@dataclass
class Scores:
    metrics: dict[str, float] = field(default_factory=dict)
    methods: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each metric: its `samples`, and any `backbone`, `resizing` and figure to compare with."""
    warnings: list[str] = field(default_factory=list)
    sheets: dict[str, Sheet] = field(default_factory=dict)

    def add(self, name: str, value: Any, samples: int, **method: Any) -> None:
        self.metrics[name], self.methods[name] = float(value), {"samples": samples, **method}

    def only(self, names: Sequence[str]) -> "Scores":
        metrics = {name: self.metrics[name] for name in names if name in self.metrics}
        return replace(
            self, metrics=metrics, methods={name: self.methods[name] for name in metrics}
        )


Measure = Callable[[Scores], None]


@dataclass
class Evaluator:
    """It holds what stays the same from one measuring to the next, such as real features."""

    model: Any
    held_out: Batches
    train: Batches | None
    backbone: Backbone
    samples: int | None = None
    seed: int = 0

    def offers(self) -> Mapping[tuple[str, ...], Measure]:
        """The scores that each of its measurements gives."""
        raise NotImplementedError

    def usual(self) -> Sequence[str]:
        return self.names()

    def begin(self) -> None:
        """The weights may have changed."""

    def names(self) -> list[str]:
        return [name for names in self.offers() for name in names]

    def chosen(self, wanted: Sequence[str]) -> list[str]:
        known = self.names()
        for name in wanted:
            if name not in (*known, "all"):
                alias = {"fid": "frechet_distance", "kid": "kernel_distance"}.get(
                    name.lower(), name
                )
                raise UserError(
                    f"There is no score {name!r} for this model and data."
                    f"{suggestion(alias, known)} Choose from {', '.join(known)}."
                )
        usual = known if "all" in wanted else () if wanted else self.usual()
        return [name for name in known if name in (*wanted, *usual)]

    def measure(self, wanted: Sequence[str] = ()) -> Scores:
        scores, names = Scores(), self.chosen(wanted)
        self.begin()
        with torch.no_grad():
            for offered, measure in self.offers().items():
                if set(offered) & set(names):
                    measure(scores)
        return scores.only(names)


def batches_of(data: Batches, most: int | None = None) -> Iterator[Batch]:
    """Always the same examples, from all over the data."""
    chosen = fixed_choice(data, most or len(data))
    for start in range(0, len(chosen), _AT_ONCE):
        yield data.batch(chosen[start : start + _AT_ONCE])


def unit(images: Tensor) -> Tensor:
    return ((images + 1) / 2).clamp(0, 1)


def add_distances(scores: Scores, drawn: Tensor, real: Tensor, method: Mapping[str, Any]) -> None:
    """Between two sets of features."""
    fewest, width = min(len(drawn), len(real)), real.shape[1]
    if fewest < 2:
        raise UserError("A distance needs two or more images on each side. Give more.")
    values = (
        distributions.frechet_distance(drawn, real),
        distributions.kernel_distance(drawn, real),
        distributions.coverage(drawn, real),
        distributions.coverage(real, drawn),
    )
    for name, value in zip(DISTANCES, values, strict=True):
        scores.add(name, value, len(drawn), real_samples=len(real), **method)
    if fewest < max(100, width):
        scores.warnings.append(
            f"The sample is small: {len(drawn):,} against {len(real):,} images, for {width:,} "
            "features. The Fréchet distance then comes out too high, and precision and recall are "
            "rough. Compare only at the same counts, or go by kernel_distance, which is unbiased."
        )
