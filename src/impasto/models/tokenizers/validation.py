"""How well a tokenizer reconstructs, and how evenly it uses its codes.

Both are taken over a whole dataset: the perplexity of a batch says more of the batch's size than of
the codebook, and a mean of decibels is ruled by the easiest images.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from impasto.core.recipe import Sheet
from impasto.nn.tokenizer import Tokenizer, perplexity, usage
from impasto.storage.sheets import histogram

_COLUMNS = 8


def measure(tokenizer: Tokenizer, images: Tensor) -> dict[str, Tensor]:
    """Means per image, through hard tokens: the squared error on 0..1, and each code's count."""
    tokens, restored = _round_trip(tokenizer, images)
    counts = {f"counts_{n}": c / len(images) for n, c in enumerate(_counts(tokenizer, tokens))}
    return {"mse": ((restored - images) / 2).square().mean(), **counts}


def summarize(means: Mapping[str, Any]) -> dict[str, float]:
    """From `measure`, averaged over a dataset."""
    mse = float(means["mse"])
    scores = {"mse": mse, "psnr": -10 * math.log10(max(mse, 1e-12))}
    for name, counts in means.items():
        if name.startswith("counts_"):
            scores[name.replace("counts", "usage")] = usage(counts)
            scores[name.replace("counts", "perplexity")] = perplexity(counts)
    return scores


def collapses(tokenizer: Tokenizer, scores: Mapping[str, float], remedy: str) -> Iterator[str]:
    """Warnings of collapsed codebooks. They go by usage: a plain background lowers perplexity."""
    for number, level in enumerate(tokenizer.levels):
        used = round(scores[f"usage_{number}"] * level.codes)
        if used <= max(1, min(8, level.codes // 32)):
            yield (
                f"the codebook of level {number} has collapsed: the held-out images use {used} of "
                f"its {level.codes} codes. If that lasts, {remedy}."
            )


def sheets(tokenizer: Tokenizer, images: Tensor, **between: Tensor) -> dict[str, Sheet]:
    """Rows of originals, of any others, and of hard reconstructions; and the codes' histograms."""
    tokens, restored = _round_trip(tokenizer, images)
    rows = {"original": images, **between, "hard": restored}
    pictures = torch.cat([row[:_COLUMNS] for row in rows.values()])
    bars = torch.stack([histogram(counts) for counts in _counts(tokenizer, tokens)])
    return {
        "reconstructions": Sheet((pictures + 1) / 2, min(_COLUMNS, len(images)), list(rows)),
        "codes": Sheet(bars, 1, [f"level {number}" for number in range(len(bars))]),
    }


def _round_trip(tokenizer: Tokenizer, images: Tensor) -> tuple[list[Tensor], Tensor]:
    tokens, (height, width) = tokenizer.tokenize(tokenizer.padded(images)), images.shape[2:]
    return tokens, tokenizer.detokenize(tokens)[:, :, :height, :width].clamp(-1, 1)


def _counts(tokenizer: Tokenizer, tokens: Sequence[Tensor]) -> list[Tensor]:
    pairs = zip(tokens, tokenizer.levels, strict=True)
    return [level.flatten().bincount(minlength=grid.codes) for level, grid in pairs]
