"""Augmentation that does not leak into the samples (Jun et al. 2020; Karras et al. 2022).

The network is told how each picture was changed, and when it samples, that none was. So it learns
shapes and textures from all views, and from the unchanged ones which way is up.
"""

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
    chosen = (noise.uniform(1) < share).to(images.dtype)
    drawn = noise.uniform(LABELS)
    flags = (drawn[:, :3] < 0.5) * chosen  # mirrored down, mirrored across, and transposed
    amounts = (2 * drawn[:, 3:] - 1) * chosen  # shifted down, shifted across, and zoomed
    zoom = (_LOG_ZOOM * amounts[:, 2:]).exp()
    for n, side in enumerate(images.shape[2:]):
        step = zoom * (1 - 2 * flags[:, n, None])
        shift = _SHIFT * side * amounts[:, n, None]
        images = resampled(images, 2 + n, step, shift.round())
    if images.shape[2] == images.shape[3]:
        images = torch.where(flags[:, 2, None, None, None] > 0, images.mT, images)
    else:
        flags = flags * (torch.arange(3, device=flags.device) < 2)
    return images, torch.cat([flags, amounts], 1)
