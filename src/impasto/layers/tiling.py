"""Passing a picture of any size through a convolutional network, in bounded memory.

Tiles would differ in two ways. Near its edge a tile lacks its neighbours, so each is given a rim
as wide as the network can see. And a norm would measure each tile alone, so whatever the network
sums over a whole picture is measured once, on patches from all over it, and then held fixed.
Both are found by watching the network run, so they need nothing from its author.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from impasto.core.errors import UserError

Network = Callable[[Tensor], Tensor]
Track = Callable[[Sequence[Any]], Iterable[Any]]
"""Goes through a sequence, perhaps with a progress bar."""

# Of the largest tensor. A pass holds about four such at its peak.
_BYTES = 2**28
_PATCH = 128
_FARTHEST = 1024


class SharedStatistics(TorchFunctionMode):
    """Measures means and maxima over all pictures of one call, and repeats them in later calls."""

    def __init__(self, *, rim: float = 0.0) -> None:
        """`rim` is the share of each side, at either end, that is not measured."""
        super().__init__()
        self.largest = 0
        """Bytes of the largest result so far."""
        self._rim, self._position = rim, 0
        self._measured: list[Tensor] = []

    @contextmanager
    def one_pass(self) -> Iterator[None]:
        self._position = 0
        with self:
            yield

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is functional.group_norm:
            result = self._group_norm(*args, **kwargs)
        elif function is functional.instance_norm and kwargs["use_input_stats"]:
            terms = {key: kwargs[key] for key in ("weight", "bias", "eps")}
            result = self._group_norm(args[0], args[0].shape[1], **terms)
        elif function is functional.adaptive_avg_pool2d and args[1] in (1, (1, 1)):
            result = self._shared(torch.mean, args[0])
        elif function is functional.adaptive_max_pool2d and args[1] in (1, (1, 1)):
            result = self._shared(torch.amax, args[0])
        else:
            result = function(*args, **kwargs)
        if isinstance(result, Tensor) and result.ndim == 4:
            self.largest = max(self.largest, result.nbytes)
        return result

    def _shared(
        self, reduce: Callable[..., Tensor], x: Tensor, of: Network = torch.positive
    ) -> Tensor:
        """For each channel, (B, C, 1, 1). `of` is applied only if there is measuring to do."""
        if self._position == len(self._measured):
            height, width = x.shape[2:]
            top, left = int(height * self._rim), int(width * self._rim)
            inner = x[:, :, top : height - top, left : width - left]
            self._measured.append(reduce(of(inner), (0, 2, 3), keepdim=True))
        self._position += 1
        return self._measured[self._position - 1].expand(len(x), -1, -1, -1)

    def _group_norm(
        self, x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
    ) -> Tensor:
        def by_group(channels: Tensor) -> Tensor:
            grouped = channels.unflatten(1, (groups, -1))
            return grouped.mean(2, keepdim=True).expand_as(grouped).flatten(1, 2)

        mean = by_group(self._shared(torch.mean, x))
        variance = by_group(self._shared(torch.mean, x, lambda inner: (inner - mean).square_()))
        gain = (variance + eps).rsqrt() * (1 if weight is None else weight[:, None, None])
        return torch.addcmul((0 if bias is None else bias[:, None, None]) - gain * mean, x, gain)


class Tiler:
    """`network` keeps the size of its input, and repeats itself every `stride` pixels."""

    def __init__(self, network: Network, *, channels: int, stride: int, device: torch.device):
        self.network, self.stride, self.device = network, stride, device
        self._channels = channels
        probe, watch = self._blank(64, 64), SharedStatistics()
        with watch.one_pass():
            network(probe)
        self.most_pixels = _BYTES * probe[0, 0].numel() // watch.largest
        """What fits into one pass."""

    def __call__(self, image: Tensor, side: int | None = None, track: Track = iter) -> Tensor:
        """(1, C, H, W) on the CPU, and so the result. A tile is `side` wide without its rim."""
        rim, (height, width) = self.reach(), image.shape[2:]
        side = side or max(rim, math.isqrt(self.most_pixels) - 2 * rim)
        side = max(1, side // self.stride) * self.stride
        statistics = SharedStatistics(rim=1 / 8)
        with statistics.one_pass():
            channels = self.network(self._patches(image).to(self.device)).shape[1]
        result = image.new_empty(1, channels, height, width)
        for top, left in track(list(product(range(0, height, side), range(0, width, side)))):
            above, before = min(rim, top), min(rim, left)
            tile = image[:, :, top - above : top + side + rim, left - before : left + side + rim]
            with statistics.one_pass():
                drawn = self.network(tile.to(self.device))
            inner = drawn[:, :, above : above + side, before : before + side]
            result[:, :, top : top + side, left : left + side] = inner.cpu()
        return result

    def reach(self) -> int:
        """How far a pixel's influence goes, in whole strides: as far as a NaN spreads."""
        statistics, middle = SharedStatistics(), self._whole(_FARTHEST)
        strip = self._blank(8, 2 * middle + self.stride)
        with statistics.one_pass():
            self.network(strip)
        strip[..., middle : middle + self.stride] = math.nan
        with statistics.one_pass():
            reached = self.network(strip).isnan().any(2).any(1)[0].nonzero()
        reach = max(middle - int(reached.min()), int(reached.max()) + 1 - middle - self.stride)
        if reach >= middle:
            raise UserError(
                f"This network sees further than {middle} pixels, so it cannot work in tiles. "
                "Pass --resize, or give a smaller picture."
            )
        return self._whole(reach)

    def _patches(self, image: Tensor) -> Tensor:
        """As many as fit into one pass, each around the centre of a cell of an even grid."""
        side, (height, width) = self._whole(_PATCH), image.shape[2:]
        rows, columns = min(side, height), min(side, width)
        count = min(self.most_pixels, 2 * height * width) / (rows * columns)
        down = max(1, min(int(count), round(math.sqrt(count * height / rows * columns / width))))

        def starts(total: int, size: int, cells: int) -> list[int]:
            centres = ((cell + 0.5) * total / cells for cell in range(cells))
            return [min(max(0, round(centre - size / 2)), total - size) for centre in centres]

        corners = product(
            starts(height, rows, down), starts(width, columns, int(count / down) or 1)
        )
        return torch.cat([image[:, :, y : y + rows, x : x + columns] for y, x in corners])

    def _whole(self, pixels: int) -> int:
        return -(-pixels // self.stride) * self.stride

    def _blank(self, height: int, width: int) -> Tensor:
        size = self._whole(height), self._whole(width)
        return torch.zeros(1, self._channels, *size, device=self.device)
