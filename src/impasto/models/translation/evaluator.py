"""Scores of translators: against their targets, and against the target domain."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from impasto.data.pairs.batches import Paired, Unpaired
from impasto.evaluation import distributions, fidelity
from impasto.evaluation.evaluator import (
    DISTANCES,
    FIDELITY,
    Evaluator,
    Measure,
    Scores,
    add_distances,
    add_means,
    batches_of,
    unit,
)
from impasto.evaluation.features import to_bytes

_MOST_FOR_FEATURES = 500


@dataclass
class TranslatorEvaluator(Evaluator):
    higher_is_better = (*Evaluator.higher_is_better, "layout")

    reverse: bool = False

    @property
    def draws_at_random(self) -> bool:
        return self.model.has_styles

    @property
    def is_paired(self) -> bool:
        return self.data.spec.domains is not None and self.data.spec.domains.paired

    @property
    def needs_pairs(self) -> bool:
        """Whether the model was trained on pairs. Namesakes may otherwise be unrelated."""
        return self.model.spec.domains.in_pairs

    def offers(self) -> Mapping[tuple[str, ...], Measure]:
        pixels = ("layout", *(FIDELITY if self.is_paired else ()))
        return {pixels: self._pixels, DISTANCES: self._distances}

    def usual(self) -> Sequence[str]:
        return list(FIDELITY) if self.needs_pairs and self.is_paired else self.names()

    def _translated(self, images: Tensor, first: int) -> Tensor:
        """Where there are styles, each picture gets one of its own."""
        if not self.model.has_styles:
            return self.model.translate(images, reverse=self.reverse)
        each = enumerate(images.split(1), self.seed * 10**6 + first)
        return torch.cat([self.model.translate(x, reverse=self.reverse, seed=n) for n, x in each])

    def _pixels(self, scores: Scores) -> None:
        values, done = defaultdict(list), 0
        for batch in batches_of(self.held_out, self.samples):
            source, target = (unit(batch[end]) for end in self.model.ends(self.reverse))
            result, done = self._translated(source, done), done + len(source)
            values["layout"].append(fidelity.layout(result, source))
            for name, measure in FIDELITY.items() if self.is_paired else ():
                values[name].append(measure(result, target))
        add_means(scores, values, self.model.spec.shape[1:])
        if self.is_paired and not self.needs_pairs:
            scores.warnings.append("l1, psnr and ssim take files of one name for pairs.")

    @cached_property
    def _real(self) -> tuple[Tensor, Tensor, float]:
        """The inputs; the target domain's features; and how far apart the two domains are."""
        data, most = self.held_out, self.samples or _MOST_FOR_FEATURES
        assert isinstance(data, Paired | Unpaired)
        sides = (batches_of(data.sides[end], most) for end in self.model.ends(self.reverse))
        ends = [unit(torch.cat([batch["image"] for batch in side])) for side in sides]
        source, target = (self.backbone.cached(to_bytes(images)) for images in ends)
        apart = distributions.frechet_distance(source, target) if len(source) > 1 else 0
        return ends[0], target, apart

    def _distances(self, scores: Scores) -> None:
        inputs, real, untouched = self._real
        results = to_bytes(self._translated(inputs, 0))
        add_distances(scores, self.backbone(results), real, self.backbone.method(results))
        scores.methods["frechet_distance"]["of_the_inputs"] = untouched
