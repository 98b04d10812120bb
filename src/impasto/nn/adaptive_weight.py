"""VQGAN's adaptive weight, which balances losses by the size of their gradients.

Esser, Rombach and Ommer (2021) compare the gradients at the decoder's last layer, over the batch.
Here they are compared at the output, image by image. That does not depend on how the batch is
divided, and each loss network is passed through backwards once, not twice.
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

_LARGEST_SCALE = 1e4


class LossWithGradient:
    """A loss whose gradient at `output` (B, C, H, W) is known before the backward pass."""

    def __init__(self, loss: Callable[[Tensor], Tensor], output: Tensor, weight: float = 1) -> None:
        """`loss` gives values (B, ...), of which each image's mean counts."""
        leaf = output.detach().requires_grad_()
        values = loss(leaf).reshape(len(leaf), -1)
        # Of the sum: a mean's gradient could underflow in fp16, as nothing scales this loss.
        (gradient,) = torch.autograd.grad(values.sum(), leaf)
        self.output, self.weight = output, weight
        self.values = values.detach().mean(1)
        self.gradient = gradient / values.shape[1]

    def scale_to_match(self, others: Iterable["LossWithGradient"]) -> Tensor:
        """For each image, what makes this gradient as long as the others' weighted sum: (B,)."""
        combined = torch.stack([other.weight * other.gradient for other in others]).sum(0)
        wanted_length = combined.flatten(1).norm(dim=1)
        length = self.gradient.flatten(1).norm(dim=1)
        return (wanted_length / (length + 1e-12)).clamp(max=_LARGEST_SCALE)

    def term(self, scale: Tensor | float = 1) -> Tensor:
        """The weighted mean over images, whose gradient reaches whatever made the output."""
        linear = ((self.output - self.output.detach()) * self.gradient).flatten(1).sum(1)
        return self.weight * (scale * (self.values + linear)).mean()

    def evened(self) -> Tensor:
        """The weighted mean, with each image's gradient as long as a mean absolute error's."""
        gradient = self.gradient.float()
        length = gradient.square().sum((1, 2, 3), keepdim=True).sqrt() * gradient[0].numel() ** 0.5
        linear = (self.output.float() * (gradient / (length + 1e-20))).sum() / len(gradient)
        return self.weight * (self.values.mean() + (linear - linear.detach()))
