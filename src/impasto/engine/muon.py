"""The Muon optimizer, for networks of any kind."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.optim.optimizer import ParamsT

from impasto.core.collectives import summed
from impasto.engine.adam import fused_adam
from impasto.engine.cpu import has_bf16, small_products
from impasto.engine.graphs import Graphs
from impasto.engine.internals import Unwrapped

_ITERATIONS = 5
_A, _B, _C = 3.4445, -4.7750, 2.0315  # of the polynomial a s + b s^3 + c s^5


class Muon(Unwrapped):
    """Orthogonalised momentum for matrices (Jordan et al. 2024), and AdamW for all else.

    Updates are scaled to the typical size of Adam's (Liu et al. 2025), so one rate serves both.
    `torch.optim.Muon` takes neither convolutions nor biases, and iterates in bfloat16, which
    most CPUs emulate slowly. A parameter group with `orthogonalize=False` is all AdamW.
    """

    # Thinner matrices, such as those that write pixels, have too few directions to even out.
    MIN_SIDE = 16

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        momentum: float = 0.95,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        if len(betas) != 2 or not all(0 <= value < 1 for value in (momentum, *betas)):
            raise ValueError("momentum and the two betas must lie in [0, 1)")
        if min(lr, eps, weight_decay) < 0:
            raise ValueError("lr, eps and weight_decay must not be negative")
        defaults = {"lr": lr, "momentum": momentum, "betas": betas, "eps": eps}
        super().__init__(params, {**defaults, "weight_decay": weight_decay, "orthogonalize": True})
        self.rows: Mapping[Tensor, tuple[slice, int]] = {}
        """For a matrix that is sharded: which rows this process has, and of how many."""
        self.graphs: Graphs | None = None
        """What replays the iteration, which is dozens of small kernels for each shape."""
        self.is_run_in_bf16 = False
        """If so, a CPU too may iterate in bfloat16."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape: dict[object, list[Tensor]] = defaultdict(list)
            rest: list[Tensor] = []
            for p in group["params"]:
                if p.grad is None:
                    continue
                shape = self._matrix_shape(p)
                if not group["orthogonalize"] or min(shape) < self.MIN_SIDE:
                    rest.append(p)
                elif p in self.rows:  # sharded, so it is made whole on its own
                    by_shape[id(p)].append(p)
                else:
                    by_shape[shape].append(p)
            for matrices in by_shape.values():
                self._muon(matrices, group)
            fused_adam(rest, self.state, group, decoupled=True)

    def _matrix_shape(self, weight: Tensor) -> tuple[int, int]:
        """The rows and columns of a whole weight, as a matrix. A vector has none."""
        if weight.ndim < 2:
            return 0, 0
        rows = self.rows[weight][1] if weight in self.rows else len(weight)
        return rows, weight[0].numel()

    def _muon(self, params: list[Tensor], group: dict[str, Any]) -> None:
        """Matrices of one shape go through the iteration together."""
        grads = [p.grad for p in params if p.grad is not None]
        for p in params:
            if not self.state[p]:
                self.state[p]["momentum"] = torch.zeros_like(p)
        momenta = [self.state[p]["momentum"] for p in params]
        iteration = partial(orthogonalize, cpu_may_round=self.is_run_in_bf16)
        shard = self.rows.get(params[0])
        directions = partial(_directions, iteration, momenta, group["momentum"], shard)
        if self.graphs is None:
            (updates,) = directions(grads)
        else:
            (updates,) = self.graphs.run(id(params[0]), directions, grads, changes=momenta)
        rate = group["lr"] * 0.2 * max(self._matrix_shape(params[0])) ** 0.5
        targets = [_channels_last(p) for p in params]
        shaped = [update.view(p.shape) for p, update in zip(targets, updates, strict=True)]
        if group["weight_decay"]:
            torch._foreach_mul_(targets, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_sub_(targets, shaped, alpha=rate)


def _directions(
    iteration: Callable[[Tensor], Tensor],
    momenta: list[Tensor],
    momentum: float,
    shard: tuple[slice, int] | None,
    grads: list[Tensor],
) -> tuple[Tensor]:
    """Move the momenta, and give the orthogonalised updates, stacked as matrices."""
    torch._foreach_lerp_(momenta, grads, 1 - momentum)
    nesterov = torch._foreach_lerp(grads, momenta, momentum)
    # The order of the columns does not matter to the result, so take the one that is in memory.
    matrices = torch.stack([_channels_last(m).flatten(1) for m in nesterov])
    del nesterov
    local = slice(None)
    if shard is not None:
        local, rows = shard
        matrices = summed(pad(matrices, (0, 0, local.start, rows - local.stop)))
    return (iteration(matrices)[:, local].contiguous(),)  # one kernel serves equal layouts


def _channels_last(weight: Tensor) -> Tensor:
    return weight.movedim(1, -1)


def orthogonalize(matrices: Tensor, *, cpu_may_round: bool = False) -> Tensor:
    """Push the singular values of each (N, rows, columns) matrix to about 1, by Newton-Schulz."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True) + 1e-12)
    if (cpu_may_round or not x.is_cpu) and _is_faster_in_bf16(x):
        x = x.bfloat16()
    is_wide = x.shape[2] >= 2 * x.shape[1] >= 48  # a smaller one costs only its calls
    with small_products() if x.shape[1] < 64 else nullcontext():
        x = _on_gram(x) if is_wide and x.element_size() >= 4 else _directly(x)
    return (x.mT if tall else x).to(matrices.dtype)


def _is_faster_in_bf16(x: Tensor) -> bool:
    """On a CPU, small matrices cost only their calls, and wide ones gain more by `_on_gram`."""
    if x.is_cuda:
        return torch.cuda.is_bf16_supported(including_emulation=False)
    _, rows, columns = x.shape
    return x.is_cpu and rows >= 128 and columns <= 2 * rows and has_bf16()


def _directly(x: Tensor) -> Tensor:
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C), x, beta=_A)
    return x


def _on_gram(x: Tensor) -> Tensor:
    """Each iteration multiplies by a polynomial of x x^T, so all can be done on that small matrix.

    For a 3x3 convolution it is a third of the work. It rounds to about 1e-4 in float32, where
    the direct form in bfloat16, which serves as well, rounds to 1e-2.
    """
    gram = x @ x.mT
    factors: list[Tensor] = []
    for _ in range(_ITERATIONS):
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C))
        factors[-1].diagonal(dim1=1, dim2=2).add_(_A)
    return reduce(torch.bmm, [*reversed(factors), x])
