"""Taking alpha around a network that reads none. Pictures are (1, C, H, W) in [0, 1]."""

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


def _spread(colours: Tensor, known: Tensor) -> Tensor:
    if max(colours.shape[2:]) == 1 or known.min() == 1:
        return colours
    weights = avg_pool2d(known, 2, ceil_mode=True)
    means = avg_pool2d(colours * known, 2, ceil_mode=True).div_(weights.clamp(min=1e-9))
    coarse = _spread(means, (4 * weights).clamp_(max=1))
    return interpolate(coarse, colours.shape[2:], mode="bilinear").lerp_(colours, known)


def is_line_drawing(colours: Tensor, alpha: Tensor) -> bool:
    """Whether it is dark strokes on nothing, so that its transparent part is the paper."""
    ink = (colours.amax(1, keepdim=True) * alpha).sum() / alpha.sum().clamp(min=1e-9)
    if ink > _DARK_INK or alpha.mean() > 0.5:
        return False
    side = max(3, round(_STROKE * min(alpha.shape[2:])))
    solid = -max_pool2d(-alpha, side, ceil_mode=True)
    return bool(solid.mean() < 0.3 * alpha.mean())


def flattened(colours: Tensor, alpha: Tensor, background: str) -> Tensor:
    return torch.full_like(colours, float(background == "white")).lerp_(colours, alpha)


def with_alpha(result: Tensor, alpha: Tensor, *, replaces: bool) -> Tensor:
    """A grey, RGB or RGBA result as RGBA. `alpha` multiplies its own, or `replaces` it."""
    alpha = resized(alpha, result.shape[2:]).clamp(0, 1)
    if result.shape[1] == 4 and not replaces:
        alpha *= result[:, 3:]
    return torch.cat([result[:, :3].expand(-1, 3, -1, -1), alpha], 1)
