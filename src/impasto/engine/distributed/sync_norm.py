"""Batch norm over all processes. PyTorch's own runs on neither the CPU nor a second derivative."""

from typing import Any, get_args

import torch
import torch.distributed as dist
from torch import Tensor, nn

from impasto.core.batch_norm import BatchNorm


def synchronize(norm: BatchNorm) -> None:
    """Make a layer take its training statistics over all processes, unless it `is_local`."""
    if getattr(norm, "is_local", False):
        return
    if type(norm) in get_args(BatchNorm):
        norm.__class__ = SynchronizedBatchNorm
    elif not isinstance(norm, SynchronizedBatchNorm):
        # A subclass has a forward of its own, which may well call this method of its parent.
        norm.__class__ = type(type(norm).__name__, (type(norm), SynchronizedBatchNorm), {})


class SynchronizedBatchNorm(nn.BatchNorm2d):
    def _check_input_dim(self, input: Tensor) -> None:
        """Any number of axes after the channels will do."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and dist.is_initialized()):
            return super().forward(input)
        x = input.to(torch.promote_types(input.dtype, torch.float32))
        axes = [0, *range(2, x.ndim)]
        shape = [1, -1] + [1] * (x.ndim - 2)
        sums = _Sum.apply(torch.cat([x.sum(axes), x.new_tensor([x[:, 0].numel()])]))
        count = sums[-1].detach()
        mean = sums[:-1] / count
        # A second pass, since E[x^2] - E[x]^2 cancels badly when the mean is large.
        centred = x - mean.view(shape)
        variance = _Sum.apply(centred.square().sum(axes)) / count
        self._track(mean.detach(), variance.detach() * count / (count - 1))
        y = centred * (variance + self.eps).rsqrt().view(shape)
        if self.weight is not None:
            y = y * self.weight.view(shape)
        if self.bias is not None:
            y = y + self.bias.view(shape)
        return y.to(input.dtype)

    def _track(self, mean: Tensor, variance: Tensor) -> None:
        if self.running_mean is None or self.running_var is None:
            return
        assert self.num_batches_tracked is not None
        self.num_batches_tracked += 1
        weight = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean, weight)
        self.running_var.lerp_(variance, weight)


class _Sum(torch.autograd.Function):
    """A sum over processes. Its gradient is again that sum, to any order."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        total = x.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _Sum.apply(gradient)
