"""Limits on an untrusted config.json, so that it cannot ask for more memory than its weights."""

import math
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from impasto.core.errors import UserError
from impasto.core.specs import DataSpec
from impasto.storage.atomic import Damaged

MOST_BYTES = 2**24
_DEEPEST = 32
_LARGEST = 2**20
_LARGEST_SIDE = 2**13
# These size lists of Python numbers, which no count of tensors would notice.
_LARGEST_BY_KEY = {"halvings": 16, "style_halvings": 16, "steps": 100_000}
_LONGEST_LIST = 100_000

_SPARE_NUMBERS = 2**26
_SPARE_TENSORS = 1000
_BY_SHAPE = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)
_BROADCASTING = {"add", "sub", "mul", "div", "eq", "lt", "le", "gt", "ge", "where"}


def check_depth(path: Path, tree: Any, depth: int = 0) -> None:
    if depth > _DEEPEST:
        raise unusable(path, f"its tables are nested more than {_DEEPEST} deep")
    for item in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(item, dict | list):
            check_depth(path, item, depth + 1)


def check_sizes(path: Path, value: Any, key: str = "") -> None:
    """Bound the validated settings of a built-in class, in which every whole number is a size."""
    most = _LARGEST_BY_KEY.get(key, _LARGEST)
    if isinstance(value, dict):
        for name, item in value.items():
            check_sizes(path, item, name)
    elif isinstance(value, list | tuple):
        if len(value) > _LONGEST_LIST:
            raise unusable(path, f"{key} has {len(value):,} entries")
        for item in value:
            check_sizes(path, item, key)
    elif isinstance(value, int) and value > most:
        raise unusable(path, f"{key} is over {most:,}")


def check_image_size(path: Path, spec: DataSpec) -> None:
    """Bound the size of the pictures, on which no weight depends."""
    if max(spec.height, spec.width) > _LARGEST_SIDE:
        raise unusable(path, f"its pictures have a side of over {_LARGEST_SIDE:,} pixels")


class AllocationLimit(TorchFunctionMode):
    """Stops the building of a network before it allocates far more than `weights` could fill.

    The meta device would do without allocating, but not without a second build and a second of
    imports; and it would still make a million blocks.
    """

    def __init__(self, path: Path, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._path = path
        self._numbers = 4 * sum(tensor.numel() for tensor in weights.values()) + _SPARE_NUMBERS
        self._tensors = 8 * len(weights) + _SPARE_TENSORS

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        passing = 0
        if function in _BY_SHAPE or function is torch.full:
            shape = args[0] if args and isinstance(args[0], Sequence) else args
            self._numbers -= math.prod(shape)
            self._tensors -= 1
        elif function is torch.arange:
            passing = int(max(map(abs, args), default=0))
        elif getattr(function, "__name__", "").strip("_") in _BROADCASTING:
            shapes = (reversed(x.shape) for x in args if isinstance(x, Tensor))
            passing = math.prod(map(max, zip_longest(*shapes, fillvalue=1)))
        if passing > self._numbers or self._tensors < 0:
            raise UserError(
                f"The weights in {self._path.parent} do not fit: {self._path.name} describes a far "
                "larger network. Restore it from a copy."
            )
        return function(*args, **(kwargs or {}))


def unusable(path: Path, reason: str) -> Damaged:
    return Damaged(f"{path} describes no usable model: {reason}. Restore it from a copy.")
