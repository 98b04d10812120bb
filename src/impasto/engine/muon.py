"""The Muon optimizer, for networks of any kind."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.optim.adamw import adamw
from torch.optim.optimizer import ParamsT

from impasto.core.collectives import summed


class Muon(torch.optim.Optimizer):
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

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape: dict[object, list[Tensor]] = defaultdict(list)
            rest: list[Tensor] = []
            for p in group["params"]:
                if p.grad is None:
                    continue
                shard = self.rows.get(p)
                shape = (shard[1] if shard else len(p), p[0].numel()) if p.ndim > 1 else (0, 0)
                if group["orthogonalize"] and min(shape) >= self.MIN_SIDE:
                    by_shape[id(p) if shard else shape].append(p)  # one whole matrix at a time
                else:
                    rest.append(p)
            for matrices in by_shape.values():
                self._muon(matrices, group)
            if rest:
                self._adamw(rest, group)

    def _muon(self, params: list[Tensor], group: dict[str, Any]) -> None:
        """Matrices of one shape go through the iteration together."""
        grads = [p.grad for p in params if p.grad is not None]
        for p in params:
            if not self.state[p]:
                self.state[p]["momentum"] = torch.zeros_like(p)
        momenta = [self.state[p]["momentum"] for p in params]
        torch._foreach_lerp_(momenta, grads, 1 - group["momentum"])
        nesterov = torch._foreach_lerp(grads, momenta, group["momentum"])
        # The order of the columns does not matter to the result, so take the one that is in memory.
        matrices, own = torch.stack([_channels_last(m).flatten(1) for m in nesterov]), slice(None)
        if params[0] in self.rows:
            own, rows = self.rows[params[0]]
            matrices = summed(pad(matrices, (0, 0, own.start, rows - own.stop)))
        updates = orthogonalize(matrices)[:, own]
        rate = group["lr"] * 0.2 * max(matrices.shape[1:]) ** 0.5
        if group["weight_decay"]:
            torch._foreach_mul_(params, 1 - group["lr"] * group["weight_decay"])
        for p, update in zip(params, updates, strict=True):
            target = _channels_last(p)
            target.sub_(update.reshape(target.shape), alpha=rate)

    def _adamw(self, params: list[Tensor], group: dict[str, Any]) -> None:
        for p in params:
            if not self.state[p]:
                self.state[p].update(
                    step=torch.zeros((), device=p.device),
                    exp_avg=torch.zeros_like(p),
                    exp_avg_sq=torch.zeros_like(p),
                )
        states = [self.state[p] for p in params]
        adamw(
            params,
            [p.grad for p in params if p.grad is not None],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [state["step"].to(p.device) for p, state in zip(params, states, strict=True)],
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            maximize=False,
        )


def _channels_last(weight: Tensor) -> Tensor:
    return weight.movedim(1, -1)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Push the singular values of each (N, rows, columns) matrix to about 1, by Newton-Schulz."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True) + 1e-12)
    if x.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False):
        x = x.bfloat16()
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return (x.mT if tall else x).to(matrices.dtype)
