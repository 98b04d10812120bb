"""Comparing runs that differ in their rounding, without the kinks that would magnify it."""

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_WIDTH = 0.01


def _leaky_relu(input, negative_slope=0.01, inplace=False):
    rounded = torch.lerp(F.softplus(input, beta=1 / _WIDTH), input, negative_slope)
    return input.copy_(rounded) if inplace and not input.requires_grad else rounded


def _relu(input, inplace=False):
    return _leaky_relu(input, 0.0, inplace)


def _l1_loss(input, target, reduction="mean", **_):
    return F.smooth_l1_loss(input, target, reduction=reduction, beta=_WIDTH)


_ROUNDED = {F.relu: _relu, torch.relu: _relu, F.leaky_relu: _leaky_relu, F.l1_loss: _l1_loss}


class WithoutKinks(TorchFunctionMode):
    """Round off ReLU and the L1 loss.

    At a kink, the last bit of a value decides a whole gradient. Whether a run meets one depends on
    its seed and on the processor.
    """

    def __torch_function__(self, function, types, args=(), kwargs=None):
        return _ROUNDED.get(function, function)(*args, **(kwargs or {}))
