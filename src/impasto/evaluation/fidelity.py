"""How near pictures (N, C, H, W) in [0, 1] are to their targets. Each measure gives (N,)."""

import torch
from torch import Tensor
from torch.nn.functional import conv2d, normalize


def l1(images: Tensor, targets: Tensor) -> Tensor:
    return (images - targets).abs().mean((1, 2, 3))


def psnr(images: Tensor, targets: Tensor) -> Tensor:
    """In decibels. A perfect picture counts as 100, so that a mean stays finite."""
    return -10 * (images - targets).square().mean((1, 2, 3)).clamp(min=1e-10).log10()


def ssim(images: Tensor, targets: Tensor) -> Tensor:
    """Wang et al. 2004: a Gaussian window of 11 pixels, or of a smaller picture's side."""
    size = min(11, *images.shape[2:])
    taps = (-((torch.arange(size) - (size - 1) / 2) ** 2) / (2 * 1.5**2)).softmax(0).to(images)

    def local(x: Tensor) -> Tensor:
        planes = conv2d(x.flatten(0, 1)[:, None], taps.view(1, 1, -1, 1))
        return conv2d(planes, taps.view(1, 1, 1, -1)).reshape(len(x), -1)

    x, y = local(images), local(targets)
    spreads = local(images.square() + targets.square()) - x.square() - y.square()
    shared = local(images * targets) - x * y
    brightness = (2 * x * y + 0.01**2) / (x.square() + y.square() + 0.01**2)
    return (brightness * (2 * shared + 0.03**2) / (spreads + 0.03**2)).mean(1)


def layout(images: Tensor, inputs: Tensor) -> Tensor:
    """The correlation of the two in grey: 1 if all has stayed in its place."""
    grey = (x[:, :3].mean(1).flatten(1) for x in (images, inputs))
    first, second = (normalize(x - x.mean(1, keepdim=True)) for x in grey)
    return (first * second).sum(1)
