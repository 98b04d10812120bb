"""Scores of models that are given a picture: tokenizers and translators."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from impasto.data.pairs.batches import Paired, Unpaired
from impasto.evaluation import distributions, fidelity
from impasto.evaluation.evaluator import (
    DISTANCES,
    Evaluator,
    Measure,
    Scores,
    add_distances,
    batches_of,
    unit,
)
from impasto.evaluation.features import to_bytes
from impasto.models.translation.styles import StyleTranslator
from impasto.nn.tokenizer import perplexity, usage

_FIDELITY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "l1": fidelity.l1,
    "psnr": fidelity.psnr,
    "ssim": fidelity.ssim,
}
_MOST_FOR_FEATURES = 500


def _add_means(scores: Scores, values: Mapping[str, list[Tensor]], size: Sequence[int]) -> None:
    for name, parts in values.items():
        each = torch.cat(parts)
        scores.add(name, each.mean(), len(each), resizing="read at {}x{}".format(*size))
    if len(each) < 30:
        scores.warnings.append(f"The sample is small: means over {len(each)} images are rough.")


class TokenizerEvaluator(Evaluator):
    def offers(self) -> Mapping[tuple[str, ...], Measure]:
        levels = range(len(self.model.levels))
        codes = (f"{kind}_{n}" for n in levels for kind in ("usage", "perplexity"))
        return {("psnr", "ssim", "bits_per_pixel", *codes): self._round_trip}

    def _round_trip(self, scores: Scores) -> None:
        """The bits are those of an ideal code for each level's own frequencies."""
        model, size = self.model, self.model.spec.shape[1:]
        counts, values = [np.zeros(level.codes) for level in model.levels], defaultdict(list)
        for batch in batches_of(self.held_out, self.samples):
            tokens = model.encode(images := unit(batch["image"]))
            restored = model.decode(tokens, size=size)
            for name in ("psnr", "ssim"):
                values[name].append(_FIDELITY[name](restored, images))
            for own, level in zip(counts, tokens, strict=True):
                own += np.bincount(level.flatten(), minlength=len(own))
        _add_means(scores, values, size)
        count = scores.methods["psnr"]["samples"]
        shares = [own.sum() / count / math.prod(size) for own in counts]
        ideal, fixed = (
            sum(share * math.log2(width(own)) for share, own in zip(shares, counts, strict=True))
            for width in (perplexity, len)
        )
        scores.add("bits_per_pixel", ideal, count, of_fixed_length_codes=fixed)
        for number, own in enumerate(counts):
            scores.add(f"usage_{number}", usage(own), count, codes=len(own))
            scores.add(f"perplexity_{number}", perplexity(own), count, codes=len(own))


class TranslatorEvaluator(Evaluator):
    is_paired = False
    needs_pairs = False
    """Whether the model was trained on pairs. Namesakes may otherwise be unrelated."""
    reverse = False

    def offers(self) -> Mapping[tuple[str, ...], Measure]:
        pixels = ("layout", *(_FIDELITY if self.is_paired else ()))
        return {pixels: self._pixels, DISTANCES: self._distances}

    def usual(self) -> Sequence[str]:
        return list(_FIDELITY) if self.needs_pairs and self.is_paired else self.names()

    def _translated(self, images: Tensor, first: int) -> Tensor:
        """Where there are styles, each picture gets one of its own."""
        if not isinstance(self.model, StyleTranslator):
            return self.model.translate(images, reverse=self.reverse)
        each = enumerate(images.split(1), self.seed * 10**6 + first)
        return torch.cat([self.model.translate(x, reverse=self.reverse, seed=n) for n, x in each])

    def _pixels(self, scores: Scores) -> None:
        values, done = defaultdict(list), 0
        for batch in batches_of(self.held_out, self.samples):
            source, target = (unit(batch[end]) for end in self.model.ends(self.reverse))
            result, done = self._translated(source, done), done + len(source)
            values["layout"].append(fidelity.layout(result, source))
            for name, measure in _FIDELITY.items() if self.is_paired else ():
                values[name].append(measure(result, target))
        _add_means(scores, values, self.model.spec.shape[1:])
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
        return (
            ends[0],
            target,
            distributions.frechet_distance(source, target) if len(source) > 1 else 0,
        )

    def _distances(self, scores: Scores) -> None:
        inputs, real, untouched = self._real
        results = to_bytes(self._translated(inputs, 0))
        add_distances(scores, self.backbone(results), real, self.backbone.method(results))
        scores.methods["frechet_distance"]["of_the_inputs"] = untouched
