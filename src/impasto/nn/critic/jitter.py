"""Small random changes to all that a critic sees.

A frozen network is blind to some patterns, and a generator that always meets it on the same grid
learns to fill its pictures with them. Real and generated pictures are changed alike, so the
generator is never asked to draw the change (Zhao et al. 2020).
"""

import torch
from torch import Tensor

from impasto.core.seeds import Noise
from impasto.nn.augment import resampled

_SHIFT = 1 / 16
_LOG_ZOOM = 0.15
_COLOUR = 0.3
# At a half, a picture and its mirror image would look alike, and the generator could draw either
# (Karras et al. 2020).
_MIRRORED = 0.25


class Jitter:
    """One draw for each row of a batch: a shift, a zoom, perhaps a mirror, and a tint."""

    def __init__(self, noise: Noise, strength: float = 1.0, *, sharp: bool = False) -> None:
        """`sharp` does without the zoom, as interpolation softens a picture."""
        drawn = 2 * noise.uniform(7, 1) - 1
        self._shifts = strength * _SHIFT * drawn[:, :2]
        self._zoom = ((not sharp) * strength * _LOG_ZOOM * drawn[:, 2]).exp()
        self._direction = torch.where(drawn[:, 3] < 2 * min(1, strength) * _MIRRORED - 1, -1, 1)
        self._tint = strength * _COLOUR * drawn[:, 4:, :, None, None]

    def __call__(self, images: Tensor) -> Tensor:
        """(B, C, H, W) in [-1, 1], with gradients. An alpha channel keeps its values."""
        down, across = ((self._shifts[:, n] * images.shape[2 + n]).round() for n in (0, 1))
        images = resampled(images.float(), 2, self._zoom, down)
        images = resampled(images, 3, self._zoom * self._direction, across)
        brightness, saturation, contrast = self._tint.unbind(1)
        grey = images[:, :3].mean(1, keepdim=True)
        tinted = torch.lerp(grey, images[:, :3], 1 + saturation) * (1 + contrast / 2)
        return torch.cat([tinted + brightness / 2, images[:, 3:]], 1)
