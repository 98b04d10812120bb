"""Adam, straight on PyTorch's fused kernel.

PyTorch's own `step` spends several times as long around that kernel as a small model spends in it,
and its wrappers import the compiler, which takes as long again as importing PyTorch.
"""

import inspect
from collections.abc import MutableMapping
from typing import Any

import torch
from torch import Tensor

from impasto.engine import internals


class Unwrapped(torch.optim.Optimizer):
    """An optimizer without the wrappers for the compiler, the profiler and hooks."""

    if internals.ARE_TESTED:
        add_param_group = inspect.unwrap(torch.optim.Optimizer.add_param_group)

        def _patch_step_function(self) -> None:
            self._zero_grad_profile_name = "zero_grad"


def fused_adam(
    params: list[Tensor],
    state: MutableMapping[Tensor, Any],
    table: dict[str, Any],
    *,
    decoupled: bool,
) -> None:
    """One update of those `params` that have a gradient. All have one device and one type."""
    params = [p for p in params if p.grad is not None]
    if not params:
        return
    for p in params:
        if not state[p]:
            moments = {"exp_avg": torch.zeros_like(p), "exp_avg_sq": torch.zeros_like(p)}
            state[p].update(step=torch.zeros((), dtype=torch.float32, device=p.device), **moments)
    states = [state[p] for p in params]
    internals.fused_adam(
        params,
        [p.grad for p in params if p.grad is not None],
        [moments["exp_avg"] for moments in states],
        [moments["exp_avg_sq"] for moments in states],
        [],
        [moments["step"] for moments in states],
        decoupled=decoupled,
        lr=table["lr"],
        beta1=table["betas"][0],
        beta2=table["betas"][1],
        weight_decay=table["weight_decay"],
        eps=table["eps"],
    )


class Adam(Unwrapped, torch.optim.Adam):
    """A faster `torch.optim.Adam(fused=True)`, with the same arguments, state and bits."""

    @staticmethod
    def suffices(params: list[Tensor], arguments: dict[str, Any]) -> bool:
        plain = {"betas", "eps", "weight_decay", "fused"}
        is_alike = all(p.dtype == torch.float32 and p.device == params[0].device for p in params)
        is_plain = arguments["fused"] is True and arguments.keys() <= plain
        return internals.ARE_TESTED and is_alike and is_plain

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for table in self.param_groups:
            fused_adam(
                table["params"], self.state, table, decoupled=table["decoupled_weight_decay"]
            )


class AdamW(Adam, torch.optim.AdamW):
    pass
