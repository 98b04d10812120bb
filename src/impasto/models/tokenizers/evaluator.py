"""Scores of tokenizers: how well they reconstruct, and how they use their codes."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping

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

    def _fidelity(self, scores: Scores, on_codes: Callable[[Tokens], None] | None = None) -> None:
        """Score the reconstructions. `on_codes` is called with each batch's codes."""
        size = self.model.spec.shape[1:]
        values = defaultdict(list)
        for batch in batches_of(self.held_out, self.samples):
            images = unit(batch["image"])
            codes = self.model.encode(images)
            if on_codes is not None:
                on_codes(codes)
            restored = self.model.decode(codes, size=size)
            values["psnr"].append(fidelity.psnr(restored, images))
            values["ssim"].append(fidelity.ssim(restored, images))
        add_means(scores, values, size)

    def _round_trip(self, scores: Scores) -> None:
        """Score the reconstructions, and the bits of an ideal code for each level's frequencies."""
        histograms = [np.zeros(level.codes) for level in self.model.levels]

        def tally(tokens: Tokens) -> None:
            for counts, level in zip(histograms, tokens, strict=True):
                counts += np.bincount(level.flatten(), minlength=len(counts))

        self._fidelity(scores, tally)
        samples = scores.methods["psnr"]["samples"]
        pixels = samples * self.model.spec.height * self.model.spec.width
        ideal = sum(counts.sum() * math.log2(perplexity(counts)) for counts in histograms)
        fixed = sum(counts.sum() * math.log2(len(counts)) for counts in histograms)
        scores.add("bits_per_pixel", ideal / pixels, samples, of_fixed_length_codes=fixed / pixels)
        for number, counts in enumerate(histograms):
            scores.add(f"usage_{number}", usage(counts), samples, codes=len(counts))
            scores.add(f"perplexity_{number}", perplexity(counts), samples, codes=len(counts))
