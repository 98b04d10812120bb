"""Scores of tokenizers: how well they reconstruct, and how they use their codes."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from impasto.evaluation import fidelity
from impasto.evaluation.evaluator import Evaluator, Measure, add_means, batches_of, unit
from impasto.evaluation.scores import Scores
from impasto.inference.tokenizer import Tokens, perplexity, usage


class TokenizerEvaluator(Evaluator):
    higher_is_better = ("psnr", "ssim", "usage", "perplexity")

    def offers(self) -> Mapping[tuple[str, ...], Measure]:
        if not self.model.levels[0].codes:
            return {("psnr", "ssim"): self._fidelity}
        levels = range(len(self.model.levels))
        codes = (f"{kind}_{n}" for n in levels for kind in ("usage", "perplexity"))
        return {("psnr", "ssim", "bits_per_pixel", *codes): self._round_trip}

    def _fidelity(self, scores: Scores, seen: Callable[[Any], None] = lambda codes: None) -> None:
        """`seen` is shown each batch's codes."""
        size, values = self.model.spec.shape[1:], defaultdict(list)
        for batch in batches_of(self.held_out, self.samples):
            seen(codes := self.model.encode(images := unit(batch["image"])))
            restored = self.model.decode(codes, size=size)
            values["psnr"].append(fidelity.psnr(restored, images))
            values["ssim"].append(fidelity.ssim(restored, images))
        add_means(scores, values, size)

    def _round_trip(self, scores: Scores) -> None:
        """The bits are those of an ideal code for each level's own frequencies."""
        model, size = self.model, self.model.spec.shape[1:]
        counts = [np.zeros(level.codes) for level in model.levels]

        def tally(tokens: Tokens) -> None:
            for own, level in zip(counts, tokens, strict=True):
                own += np.bincount(level.flatten(), minlength=len(own))

        self._fidelity(scores, tally)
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
