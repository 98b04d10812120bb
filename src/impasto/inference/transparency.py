"""Transparent pictures, (N, C, H, W) in [0, 1]: keeping what alpha hides out of their edges."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d

from impasto.nn.resampling import resized

# Under this alpha, the colour that a file stores is too coarse or too arbitrary to be kept.
_FAINT = 1 / 16
_DARK_INK = 0.3
# A drawing's strokes are no wider than about this share of its shorter side.
_STROKE = 0.06


def filled(colours: Tensor, alpha: Tensor) -> Tensor:
    """The colours, with those of the nearest visible pixels wherever the picture is transparent.

    A background, or the colours that a file hides there, would seep into the edges of the result.
    """
    return _spread(colours, (alpha / _FAINT).clamp_(max=1))


def without_hidden_colours(rgba: Tensor) -> Tensor:
    """RGBA that can be filtered channel by channel, as its transparent parts are `filled`."""
    alpha = rgba[:, 3:].clamp(0, 1)
    return torch.cat([filled(rgba[:, :3], alpha), alpha], 1)


def resized_rgba(rgba: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize with each colour weighted by its alpha, as Pillow does for training."""
    if rgba.shape[2:] == size:
        return rgba
    alpha = resized(rgba[:, 3:], size).clamp(0, 1)
    colours = resized(rgba[:, :3] * rgba[:, 3:], size) / alpha.clamp(min=1 / 255)
    return torch.cat([colours.clamp(0, 1), alpha], 1)


def _spread(colours: Tensor, known: Tensor) -> Tensor:
    """Fill in the colours that are not `known` (0 to 1) from a pyramid of those that are."""
    if max(colours.shape[2:]) == 1 or known.min() == 1:
        return colours
    weights = avg_pool2d(known, 2, ceil_mode=True)
    means = avg_pool2d(colours * known, 2, ceil_mode=True).div_(weights.clamp(min=1e-9))
    coarse = _spread(means, (4 * weights).clamp_(max=1))
    return interpolate(coarse, colours.shape[2:], mode="bilinear").lerp_(colours, known)


def is_line_drawing(colours: Tensor, alpha: Tensor) -> bool:
    """Whether a picture is dark strokes on nothing, so that its transparent part is the paper."""
    ink = (colours.amax(1, keepdim=True) * alpha).sum() / alpha.sum().clamp(min=1e-9)
    if ink > _DARK_INK or alpha.mean() > 0.5:
        return False
    side = max(3, round(_STROKE * min(alpha.shape[2:])))
    solid = -max_pool2d(-alpha, side, ceil_mode=True)
    return bool(solid.mean() < 0.3 * alpha.mean())


def flattened(colours: Tensor, alpha: Tensor, background: str) -> Tensor:
    return torch.full_like(colours, float(background == "white")).lerp_(colours, alpha)


def unflattened(images: Tensor, alpha: Tensor, background: str) -> Tensor:
    """RGBA, from grey or RGB images that lie on the `background` and the alpha that they had."""
    behind = float(background == "white")
    colours = behind + (images - behind) / alpha.clamp(min=1 / 255)
    return torch.cat([colours.clamp_(0, 1).expand(-1, 3, -1, -1), alpha], 1)
