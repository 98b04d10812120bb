"""Telling a notebook from a terminal, and letting tensors of results display themselves in one."""

import sys
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_DRAWN = WeakIdKeyDictionary()


def notebook() -> Any:
    """IPython's shell, if it serves a notebook; or else None."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


def displayed(result: Tensor, as_png: Callable[[Tensor], bytes]) -> Tensor:
    """`result`, which a notebook then shows as a picture. It stays a plain tensor."""
    if (shell := notebook()) is not None and result.numel():
        _DRAWN[result] = as_png
        formatter = shell.display_formatter.formatters["image/png"]
        if Tensor not in formatter:
            formatter.for_type(Tensor, _png_of)
    return result


def _png_of(tensor: Tensor) -> bytes | None:
    as_png = _DRAWN.get(tensor)
    return as_png(tensor) if as_png else None
