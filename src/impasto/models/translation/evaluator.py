"""Scores of translators: against their targets, and against the target domain."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from impasto.core.measurements import Values
from impasto.core.values import normalized, restored, shown, stretched
from impasto.data.pairs.batches import Paired, Unpaired
from impasto.data.pairs.spec import PairSpec
from impasto.evaluation import distributions, fidelity
from impasto.evaluation.evaluator import (
    DISTANCES,
    FIDELITY,
    Evaluator,
    Measure,
    add_distances,
    add_means,
    batches_of,
    unit,
)
from impasto.evaluation.features import to_bytes
from impasto.evaluation.scores import Scores
from impasto.models.translation.resizing import as_channels
from impasto.nn.resampling import resized, shrunk

_MOST_FOR_FEATURES = 500


@dataclass
class TranslatorEvaluator(Evaluator):
    higher_is_better = (*Evaluator.higher_is_better, "layout")

    neither_is_better = ("mean_ratio",)

    reverse: bool = False

    @property
    def draws_at_random(self) -> bool:
        return self.model.is_random

    def in_scale(self, model: Any) -> Any:
        return model

    @property
    def is_paired(self) -> bool:
        return isinstance(self.data.spec, PairSpec) and self.data.spec.domains.paired

    @property
    def needs_pairs(self) -> bool:
        """Whether the model was trained on pairs. Namesakes may otherwise be unrelated."""
        return self.model.spec.domains.in_pairs

    @property
    def _values(self) -> list[Values | None]:
        """Of the source, and of the target."""
        return [self.model.spec.values_of(end) for end in self.model.ends(self.reverse)]

    @property
    def _fidelity(self) -> list[str]:
        return [*FIDELITY, *(("rmse", "mean_ratio") if self._values[1] else ())]

    def offers(self) -> Mapping[tuple[str, ...], Measure]:
        pixels = ("layout", *(self._fidelity if self.is_paired else ()))
        return {pixels: self._pixels, DISTANCES: self._distances}

    def usual(self) -> Sequence[str]:
        return self._fidelity if self.needs_pairs and self.is_paired else self.names()

    def _translated(self, images: Tensor, first: int) -> Tensor:
        """Where results are random, each picture gets a seed of its own."""
        translate = partial(self.model.translate, reverse=self.reverse, **self.options)
        if not self.model.is_random:
            return translate(images)
        each = enumerate(images.split(1), self.seed * 10**6 + first)
        return torch.cat([translate(x, seed=n) for n, x in each])

    @property
    def _sides(self) -> list[Any]:
        assert isinstance(self.held_out, Paired | Unpaired)
        return [self.held_out.sides[end] for end in self.model.ends(self.reverse)]

    def _pairs(self) -> Iterator[list[Tensor]]:
        """Inputs and targets in the scale of the batches: whole ones, if the model saw patches."""
        if self.model.domains.patches:
            count = len(self._sides[0].pictures)
            for number in np.unique(np.linspace(0, count - 1, self.samples or count).astype(int)):
                yield [side.whole(number) for side in self._sides[: 1 + self.is_paired]]
            return
        for batch in batches_of(self.held_out, self.samples):
            source, target = (batch[end] for end in self.model.ends(self.reverse))
            factor = self.model.domains.factor  # without patches, such an input was made
            yield [shrunk(target, factor) if factor > 1 else source, target]

    def _pixels(self, scores: Scores) -> None:
        found, done = defaultdict(lambda: defaultdict(list)), 0  # type: ignore[var-annotated]
        for pair in self._pairs():
            source, *targets = (
                restored(x, values) for x, values in zip(pair, self._values, strict=False)
            )
            result, done = self._translated(source, done), done + len(source)
            source = resized(source, result.shape[2:])
            found[""]["layout"].append(fidelity.layout(result, source))
            for target in targets if self.is_paired else ():
                for name, images in self._compared(result, source, target).items():
                    for measure, each in _measures(images, target, self._values[1]).items():
                        found[name][measure].append(each)
        add_means(
            scores, found.pop(""), None if self.model.domains.patches else self.model.spec.shape[1:]
        )
        for name, measures in found.items():
            for measure, parts in measures.items():
                scores.methods[measure][name] = float(torch.cat(parts).mean())
        if "rmse" in scores.metrics:  # it was averaged as a square
            scores.metrics["rmse"] **= 0.5
            scores.methods["rmse"] |= {name: scores.methods["rmse"][name] ** 0.5 for name in found}
        if self.is_paired and not self.needs_pairs:
            scores.warnings.append("l1, psnr and ssim take files of one name for pairs.")

    def _compared(self, result: Tensor, source: Tensor, target: Tensor) -> dict[str, Tensor]:
        """The result; the input, with no more than the target's size and channels; and, where the
        units may differ, the input with the gain and offset that suit each target best."""
        result, source = (resized(x, target.shape[2:]) for x in (result, source))
        source = as_channels(source, target.shape[1])
        if not any(self._values):
            return {"": result, "of_the_inputs": source.clamp(0, 1)}
        x, y = (images - images.mean((2, 3), keepdim=True) for images in (source, target))
        gain = (x * y).sum((2, 3), keepdim=True) / x.square().sum((2, 3), keepdim=True).clamp(
            min=1e-30
        )
        return {
            "": result,
            "of_the_inputs": source,
            "of_the_rescaled_inputs": target - y + gain * x,
        }

    @cached_property
    def _real(self) -> tuple[Tensor, Tensor, float]:
        """The inputs; the target domain's features; and how far apart the two domains are."""
        sides = (batches_of(side, self.samples or _MOST_FOR_FEATURES) for side in self._sides)
        ends = [torch.cat([batch["image"] for batch in side]) for side in sides]
        seen = (to_bytes(shown(unit(x), v)) for x, v in zip(ends, self._values, strict=True))
        source, target = map(self.backbone.cached, seen)
        apart = distributions.frechet_distance(source, target) if len(source) > 1 else 0
        inputs = restored(shrunk(ends[0], self.model.domains.factor), self._values[0])
        return inputs, target, apart

    def _distances(self, scores: Scores) -> None:
        (inputs, real, untouched), values = self._real, self._values[1]
        results = to_bytes(shown(stretched(self._translated(inputs, 0), values), values))
        add_distances(scores, self.backbone(results), real, self.backbone.method(results))
        scores.methods["frechet_distance"]["of_the_inputs"] = untouched


def _measures(images: Tensor, targets: Tensor, values: Values | None) -> dict[str, Tensor]:
    """One number for each picture. Measured values count in their own units and usual range."""
    if values is None:
        return {name: measure(images, targets) for name, measure in FIDELITY.items()}
    linear = values.model_copy(update={"bounded": False})
    x, y = ((normalized(side, linear) + 1) / 2 for side in (images, targets))
    error = (images - targets) * values.white
    return {
        "l1": error.abs().mean((1, 2, 3)),
        "psnr": fidelity.psnr(x, y),
        "ssim": fidelity.ssim(x, y),
        "rmse": error.square().mean((1, 2, 3)),
        "mean_ratio": (images.mean((1, 2, 3)) / targets.mean((1, 2, 3))).nan_to_num(1, 1, 1),
    }
