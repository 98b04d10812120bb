"""The gated residual block of PixelCNN++ (Salimans et al. 2017), on grids (B, h, w, C)."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, dropout, elu, glu, linear, pad


class WeightNormConv(nn.Module):
    """A convolution with weight normalisation (Salimans and Kingma 2016).

    A causal one sees the `size - 1` rows above and, in its own row, what is left of the centre.
    """

    mask: Tensor

    def __init__(
        self, inputs: int, outputs: int, size: int = 1, *, causal: bool = False, bias: bool = True
    ) -> None:
        super().__init__()
        self.size, self.causal = size, causal
        mask = torch.ones(size, size, 1)
        if causal:
            mask[-1, size // 2 :] = 0
        self.register_buffer("mask", mask, persistent=False)
        self._fixed: Tensor | None = None
        self.direction = nn.Parameter(torch.randn(outputs, size, size, inputs) * mask)
        self.gain = nn.Parameter(torch.full((outputs,), 3**-0.5))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None
        with torch.no_grad():
            self.direction.div_((3 * mask.sum() * inputs).sqrt())

    def kernel(self) -> Tensor:
        """(outputs, size, size, inputs); or (outputs, inputs), if the size is 1."""
        if self._fixed is not None:
            return self._fixed
        direction = self.direction * self.mask if self.causal else self.direction
        kernel = direction * (self.gain / direction.flatten(1).norm(dim=1))[:, None, None, None]
        return kernel.flatten(1) if self.size == 1 else kernel

    def forward(self, x: Tensor) -> Tensor:
        if self.size == 1:
            return linear(x, self.kernel(), self.bias)
        x = x.permute(0, 3, 1, 2)
        reach = self.size // 2
        if self.causal:
            x = pad(x, (0, 0, self.size - 1, 0))
        padding = (0 if self.causal else reach, reach)
        kernel = self.kernel().permute(0, 3, 1, 2)
        return conv2d(x, kernel, self.bias, 1, padding).permute(0, 2, 3, 1)


@contextmanager
def fixed_kernels(network: nn.Module) -> Iterator[None]:
    """Normalise each kernel once, for a loop that would otherwise do so for every token."""
    layers = [layer for layer in network.modules() if isinstance(layer, WeightNormConv)]
    try:
        for layer in layers:
            layer._fixed = layer.kernel()
        yield
    finally:
        for layer in layers:
            layer._fixed = None


class GatedBlock(nn.Module):
    def __init__(
        self,
        width: int,
        inner: int,
        size: int = 1,
        *,
        causal: bool = False,
        dropout: float = 0.0,
        auxiliary: int = 0,
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.first = WeightNormConv(width, inner, size, causal=causal)
        self.auxiliary = WeightNormConv(auxiliary, inner) if auxiliary else None
        self.second = WeightNormConv(inner, 2 * width, size, causal=causal)

    def forward(
        self, x: Tensor, *, auxiliary: Tensor | None = None, modulation: Tensor | None = None
    ) -> Tensor:
        """`modulation` (B, h, w, 2C) is added before the gate."""
        h = self.first(elu(x))
        if self.auxiliary is not None and auxiliary is not None:
            h = h + self.auxiliary(elu(auxiliary))
        h = self.second(dropout(elu(h), self.dropout, self.training))
        return x + glu(h if modulation is None else h + modulation, -1)
