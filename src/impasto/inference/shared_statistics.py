"""Sharing a whole picture's normalisation statistics among its tiles."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from impasto.nn.norms import global_max_pool

Window = tuple[slice, slice]
_LEAST_VARIANCE = 1e-8
_WHOLE = 1, (1, 1)  # the output sizes that make a pooling global
_MEAN, _MAXIMUM = 0, 2  # their rows in a layer's statistics


class StopForward(Exception):
    """Ends a forward pass at the layer whose statistics are being gathered."""


class SharedStatistics(TorchFunctionMode):
    """Intercepts instance norms, group norms and global pooling, to record or replay statistics.

    Layers are told apart by the order in which they are called.
    """

    def __init__(self, corrections: Sequence[Tensor] = ()) -> None:
        """`corrections`, from the method of that name, are applied to the sums that it measures."""
        super().__init__()
        self.sizes: list[int] = []
        """Bytes of each feature map of the latest run."""
        self.heights: list[int] = []
        """The height of the input of each sum."""
        self._corrections = corrections
        self._known: list[Tensor] = []
        self._measured: list[Tensor] = []
        self._parts: defaultdict[int, list[tuple[int, Tensor]]] = defaultdict(list)

    def run(
        self,
        network: Callable[[Tensor], Tensor],
        images: Tensor,
        *,
        border: float = 0.0,
        gather: Window | None = None,
        check: Sequence[Window] = (),
    ) -> Tensor:
        """Sums not yet known are taken over all `images`, less the share `border` at each edge.

        With `gather`, only the first of them is: over that window of its input, as one part of
        what `merge_parts` will join. The run then ends by raising `StopForward`.
        With `check`, each known sum is also taken over its own window, for `corrections`.
        """
        self._position = 0
        self._border, self._gather, self._check = border, gather, check
        self.sizes = []
        with self:
            return network(images)

    def merge_parts(self) -> None:
        """Join the parts of the first unknown sum, which is known from then on."""
        position = len(self._known)
        self._measured.append(_merged(self._parts.pop(position)))
        known = self._measured[position]
        if self._corrections:
            shift, ratio, excess = self._corrections[position]
            mean, variance, maximum = known
            variance = ratio * (variance + _LEAST_VARIANCE)
            known = torch.stack([mean + shift * variance.sqrt(), variance, maximum + excess])
        self._known.append(known)

    def corrections(self) -> list[Tensor]:
        """For each sum: how far its checks, taken together, lie from what was measured at first."""
        corrections = []
        for position, (mean, variance, maximum) in enumerate(self._measured):
            true_mean, true_variance, true_maximum = _merged(self._parts[position])
            true_variance = true_variance.clamp(min=_LEAST_VARIANCE)
            shift = (true_mean - mean) / true_variance.sqrt()
            ratio = true_variance / (variance + _LEAST_VARIANCE)
            corrections.append(torch.stack([shift, ratio, true_maximum - maximum]))
        return corrections

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = None
        if args and isinstance(args[0], Tensor) and args[0].ndim == 4:
            result = self._intercepted(function, args, kwargs)
        if result is None:
            result = function(*args, **kwargs)
        if isinstance(result, Tensor) and result.ndim == 4:
            self.sizes.append(result.nbytes)
        return result

    def _intercepted(self, function: Any, args: Sequence[Any], kwargs: Any) -> Tensor | None:
        """A function's result by the shared statistics. None if it sums over no whole map."""
        x = args[0]
        if function is functional.group_norm:
            return self._group_norm(*args, **kwargs)
        if function is functional.instance_norm and kwargs["use_input_stats"]:
            return self._group_norm(x, x.shape[1], kwargs["weight"], kwargs["bias"], kwargs["eps"])
        if function is functional.adaptive_avg_pool2d and args[1] in _WHOLE:
            return self._statistics(x)[_MEAN].expand(len(x), -1, -1, -1)
        is_adaptive_max = function is functional.adaptive_max_pool2d and args[1] in _WHOLE
        if is_adaptive_max or function is global_max_pool:
            return self._statistics(x)[_MAXIMUM].expand(len(x), -1, -1, -1)
        return None

    def _statistics(self, x: Tensor) -> Tensor:
        """Each channel's mean, variance and maximum: (3, 1, C, 1, 1)."""
        if self._position == len(self._known):
            top, left = (int(side * self._border) for side in x.shape[2:])
            rows, columns = self._gather or (slice(top, -top or None), slice(left, -left or None))
            self._parts[self._position].append(_part(x[:, :, rows, columns]))
            if self._gather:
                raise StopForward
            self.heights.append(x.shape[2])
            self.merge_parts()
        elif self._check:
            self._parts[self._position].append(_part(x[:, :, *self._check[self._position]]))
        self._position += 1
        return self._known[self._position - 1]

    def _group_norm(
        self, x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
    ) -> Tensor:
        def by_group(channels: Tensor) -> Tensor:
            grouped = channels.unflatten(1, (groups, -1))
            return grouped.mean(2, keepdim=True).expand_as(grouped).flatten(1, 2)

        means, variances, _ = self._statistics(x)
        mean = by_group(means)
        gain = (by_group(variances + (means - mean).square()) + eps).rsqrt()
        if weight is not None:
            gain = gain * weight[:, None, None]
        offset = -gain * mean
        if bias is not None:
            offset = offset + bias[:, None, None]
        return torch.addcmul(offset, x, gain)


def _part(x: Tensor) -> tuple[int, Tensor]:
    """The count of the pixels of (B, C, H, W), and each channel's mean, variance and maximum."""
    axes = 0, 2, 3
    mean = x.mean(axes)
    variance = (x - mean[:, None, None]).square_().mean(axes)
    return x[:, 0].numel(), torch.stack([mean, variance, x.amax(axes)])


def _merged(parts: Sequence[tuple[int, Tensor]]) -> Tensor:
    """The mean, variance and maximum of all the parts together: (3, 1, C, 1, 1)."""
    counts, statistics = zip(*parts, strict=True)
    means, variances, maxima = torch.stack(statistics).unbind(1)
    shares = means.new_tensor(counts)[:, None] / sum(counts)
    mean = (shares * means).sum(0)
    variance = (shares * (variances + (means - mean).square())).sum(0)
    return torch.stack([mean, variance, maxima.amax(0)])[:, None, :, None, None]
