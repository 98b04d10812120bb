"""Augmentation that does not leak into the samples (Jun et al. 2020; Karras et al. 2022).

The network is told how each picture was changed, and when it samples, that none was. So it learns
shapes and textures from all views, and from the unchanged ones which way is up.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from impasto.core.seeds import Noise
from impasto.nn.augment import resampled

LABELS = 6
_SHIFT = 1 / 8
_LOG_ZOOM = 0.2


def augmented(images: Tensor, share: float, noise: Noise) -> tuple[Tensor, Tensor]:
    """Mirror, turn, shift and zoom about `share` of the images (B, C, H, W).

    Also gives what was done to each, as labels (B, 6) that are zero where nothing was.
    """
    is_chosen = noise.uniform(1) < share
    labels = labels_of(noise.uniform(LABELS), images.shape[2:]) * is_chosen
    return changed(images, labels), labels


def labels_of(uniform: Tensor, size: Sequence[int]) -> Tensor:
    """Turn uniform numbers (B, 6) into changes to pictures of this height and width.

    They are: mirrored down, mirrored across, transposed; shifted down, shifted across, zoomed.
    """
    is_possible = torch.arange(3, device=uniform.device) < (3 if size[0] == size[1] else 2)
    return torch.cat([(uniform[:, :3] < 0.5) & is_possible, 2 * uniform[:, 3:] - 1], 1)


def changed(images: Tensor, labels: Tensor) -> Tensor:
    """Do to images (B, C, H, W) what their labels (B, 6) say."""
    flags, amounts = labels.chunk(2, 1)
    zoom = (_LOG_ZOOM * amounts[:, 2:]).exp()
    for n, side in enumerate(images.shape[2:]):
        step = zoom * (1 - 2 * flags[:, n, None])
        shift = _SHIFT * side * amounts[:, n, None]
        images = resampled(images, 2 + n, step, shift.round())
    if images.shape[2] == images.shape[3]:
        # The result has the layout of the first of the two.
        images = torch.where(flags[:, 2, None, None, None] == 0, images, images.mT)
    return images
