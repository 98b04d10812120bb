"""Traceable stand-ins for functions that are written for speed in a way no tracer can follow.

They replace the real ones only while a graph is traced. The graph is checked against the real ones.
Code that a graph runs takes its batch as `x.shape[0]`, since `len(x)` would fix it.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import FunctionType
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from impasto.nn import blocks

StandIns = Mapping[Callable[..., Any], Callable[..., Any]]
"""For each function or method, its stand-in."""


@contextmanager
def traceable(model: nn.Module, stand_ins: StandIns) -> Iterator[None]:
    """Put the stand-ins into our modules, and into a user's that define a part of the model."""
    classes = {cls for part in model.modules() for cls in type(part).__mro__[:-1]}
    classes = {cls for cls in classes if not cls.__module__.startswith("torch.")}
    names = {cls.__module__ for cls in classes} - sys.stdlib_module_names
    names |= {name for name in sys.modules if name.startswith("impasto.")} - {__name__}
    modules = [sys.modules[name] for name in names]
    with ExitStack() as undo:
        for owner in (*modules, *classes):
            for name, value in list(vars(owner).items()):
                if isinstance(value, FunctionType) and value in stand_ins:
                    setattr(owner, name, stand_ins[value])
                    undo.callback(setattr, owner, name, value)
        yield


def round_up(side: int, multiple: int) -> int:
    """Round up to a multiple, without negative numbers, which ONNX divides towards zero."""
    return (side + multiple - 1) // multiple * multiple


def _pad_to_multiple(images: Tensor, multiple: int, mode: str = "constant") -> Tensor:
    """Pad without a branch, and so that the tracer sees that the sides divide."""
    rows, columns = (round_up(side, multiple) - side for side in images.shape[-2:])
    return functional.pad(images, (0, columns, 0, rows), mode)


SHARED: StandIns = {blocks.pad_to_multiple: _pad_to_multiple}
