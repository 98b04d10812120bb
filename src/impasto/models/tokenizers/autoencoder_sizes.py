"""The default autoencoder and training settings that all tokenizers share, for a budget.

A tokenizer is local, so a step costs by its tokens, not by the size of the images: large ones are
trained on in crops.
"""

from typing import Any, NamedTuple

from impasto.core.settings import Tree
from impasto.core.specs import BRIEF, Budget, DataSpec
from impasto.nn.optimizer_defaults import muon
from impasto.nn.scaling import interpolated


class _Size(NamedTuple):
    width: int
    blocks: int
    patch: int
    codes: int
    crop_tokens: int
    """The side of a crop is at most this many tokens."""
    batches: int
    """The batch, in multiples of the smallest."""
    lr: float


_LADDER = [
    (0.0, _Size(48, 1, 8, 512, 16, 1, 8e-3)),  # a minute or two on a laptop
    (BRIEF, _Size(64, 2, 8, 512, 16, 1, 3e-3)),
    (3e13, _Size(96, 3, 8, 512, 16, 2, 2e-3)),  # an hour on a laptop
    (1e15, _Size(128, 3, 4, 1024, 16, 8, 1.5e-3)),
    (1e16, _Size(192, 3, 2, 2048, 32, 16, 1e-3)),  # minutes on a GPU
    (5e17, _Size(384, 4, 2, 8192, 32, 32, 4e-4)),  # a day on a GPU
]


class Plan(NamedTuple):
    network: Tree
    codes: int
    optimizer: Tree
    settings: Tree
    """The sections that are the same for every tokenizer."""


def plan(spec: DataSpec, budget: Budget, given_rate: Any, rate: int, *, positions: int) -> Plan:
    """Size an autoencoder whose finest rate is `given_rate` if that is usable, or else `rate`.

    `positions` is the number of tokens in the smallest batch.
    """
    rate = given_rate if type(given_rate) is int and given_rate > 1 else rate
    size = interpolated(_LADDER, budget, "width", "blocks", "batches", "lr")
    is_small = size.batches < 8
    # Three quarters of a side shows the same content at every offset from the tokens' grid.
    across = min(spec.height, spec.width) / rate
    crop = rate * (min(size.crop_tokens, int(across * 3 / 8) * 2) if across >= 8 else 8)
    tokens = min(crop, spec.height) * min(crop, spec.width) / rate**2
    batch_size = min(256, 8 * max(1, round(size.batches * positions / tokens / 8)))
    return Plan(
        {"type": "compact", "width": size.width, "blocks": size.blocks, "patch": size.patch},
        # Small images have few tokens to teach a prior with, and little need of many codes.
        size.codes if spec.side >= 48 else size.codes // 4,
        muon(size.lr, is_small=is_small),
        {
            "train": {"batch_size": batch_size, "micro_batch_size": 32},
            "crop": crop if crop < max(spec.height, spec.width) else None,
            # That of the codebooks, so that the averaged encoder is the one that they follow.
            "ema": {"decay": 0.99},
            "validation": {"max_items": 512 if is_small else 8192},
        },
    )
