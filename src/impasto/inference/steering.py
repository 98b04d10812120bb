"""The options by which `sample` starts from a caller's own noise or pictures."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.model import Model, Pictures


class _Default(int):
    """A number that can be told from the same one, given."""


USUAL_COUNT = _Default(16)
USUAL_STRENGTH = 0.5


def count_and_noise(
    n: int, noise: Any, shape: tuple[int, ...], first: int
) -> tuple[int, Tensor | None]:
    """How many samples to draw, and the caller's noise for them, each of this shape."""
    if noise is None:
        return int(n), None
    stated = None if n is USUAL_COUNT else n
    if first:
        raise UserError("With noise of your own, a first index means nothing. Slice the noise.")
    is_array = isinstance(noise, Tensor | np.ndarray)
    if not is_array or tuple(noise.shape[1:]) != shape or stated not in (None, len(noise)):
        found = tuple(noise.shape) if is_array else f"a {type(noise).__name__}"
        wanted = ", ".join(map(str, (stated or "n", *shape)))
        raise UserError(f"The noise is {found}. Give a tensor or an array of shape ({wanted}).")
    normals = (noise.detach() if isinstance(noise, Tensor) else torch.tensor(noise.copy())).float()
    if not normals.isfinite().all():
        raise UserError("The noise holds NaN or infinity. Give standard normal numbers.")
    return len(normals), normals


def pictures_to_vary(
    model: Model, image: Pictures | None, strength: float | None
) -> tuple[Tensor | None, float]:
    """The pictures at the model's size, and the strength. At 1 there are none: nothing stays."""
    if image is None:
        if strength is not None:
            raise UserError("A strength says how far to move from a picture. Give an --image.")
        return None, 1.0
    strength = USUAL_STRENGTH if strength is None else strength
    if not 0 <= strength <= 1:
        raise UserError(
            f"A strength of {strength} is not possible. Give from 0, which keeps the picture, "
            "to 1, which keeps nothing of it."
        )
    pictures = model.pictures(image, fitted=True)
    return pictures if strength < 1 else None, strength
