"""The base recipe of tokenizers, which validates their reconstructions and their use of codes.

Both are taken over a whole dataset: the perplexity of a batch says more of the batch's size than of
the codebook, and a mean of decibels is ruled by the easiest images.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from impasto.core.phases import Batch, Step
from impasto.core.recipe import Recipe
from impasto.core.recipe_monitoring import Row, Sheet
from impasto.evaluation import health
from impasto.inference.tokenizer import Tokenizer, perplexity, usage
from impasto.io.writing.sheets import histogram
from impasto.nn.search import count_codes

COLUMNS = 8
"""Pictures in each row of a preview."""


def pooled_fidelity(means: Mapping[str, Any]) -> dict[str, float]:
    """The mean squared error of a whole dataset, and its PSNR."""
    mse = float(means["mse"])
    return {"mse": mse, "psnr": -10 * math.log10(max(mse, 1e-12))}


class TokenizerRecipe(Recipe):
    """Validation, warnings and previews through hard tokens. A subclass adds the loss."""

    score = "mse"
    condition = "none"

    model: Tokenizer
    collapse_remedy: str
    """What the warning of a collapsed codebook advises."""

    def validate(self, batch: Batch, step: Step) -> Mapping[str, Tensor]:
        """Means per image: the squared error on 0..1, and each code's count."""
        images = batch["image"]
        counts, restored = self._round_trip(images)
        per_image = {f"counts_{n}": level / len(images) for n, level in enumerate(counts)}
        return {"mse": ((restored - images) / 2).square().mean(), **per_image}

    def summarize(self, means: Mapping[str, Any]) -> Mapping[str, float]:
        scores = pooled_fidelity(means)
        for name, counts in means.items():
            if name.startswith("counts_"):
                scores[name.replace("counts", "usage")] = usage(counts)
                scores[name.replace("counts", "perplexity")] = perplexity(counts)
        return scores

    def warnings(self, summary: Mapping[str, float]) -> Sequence[str]:
        """Warn of collapsed codebooks, by their usage: a plain background lowers perplexity."""
        warnings = []
        for number, level in enumerate(self.model.levels):
            used = round(summary[f"usage_{number}"] * level.codes)
            if used <= max(1, min(8, level.codes // 32)):
                warnings.append(
                    f"the codebook of level {number} has collapsed: the held-out images use {used} "
                    f"of its {level.codes} codes. If that lasts, {self.collapse_remedy}."
                )
        return warnings

    def diagnose(self, rows: Sequence[Row]) -> Mapping[str, str]:
        return health.overfitting(rows, "mse", "set crop")

    def preview(self, batch: Batch, step: Step, **between: Tensor) -> Mapping[str, Sheet]:
        """Rows of originals, of any `between`, and of reconstructions; and code histograms."""
        images = batch["image"]
        counts, restored = self._round_trip(images)
        rows = {"original": images, **between, "hard": restored}
        pictures = torch.cat([row[:COLUMNS] for row in rows.values()])
        bars = torch.stack([histogram(level) for level in counts])
        return {
            "reconstructions": Sheet((pictures + 1) / 2, min(COLUMNS, len(images)), list(rows)),
            "codes": Sheet(bars, 1, [f"level {number}" for number in range(len(bars))]),
        }

    def _round_trip(self, images: Tensor) -> tuple[list[Tensor], Tensor]:
        """How often each level uses each code, and the images that those tokens decode to."""
        model = self.model
        height, width = images.shape[2:]
        tokens = model.tokenize(model.padded(images))
        levels = zip(tokens, model.levels, strict=True)
        counts = [count_codes(level, grid.codes) for level, grid in levels]
        return counts, model.detokenize(tokens)[:, :, :height, :width].clamp(-1, 1)
