"""Adam, straight on PyTorch's fused kernel.

The wrappers of PyTorch's own optimizer import the compiler, which would delay every start.
"""

from collections.abc import MutableMapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from impasto.engine import internals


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
    adam(
        params,
        [p.grad for p in params if p.grad is not None],
        [moments["exp_avg"] for moments in states],
        [moments["exp_avg_sq"] for moments in states],
        [],
        [moments["step"] for moments in states],
        fused=True,
        amsgrad=False,
        maximize=False,
        decoupled_weight_decay=decoupled,
        lr=table["lr"],
        beta1=table["betas"][0],
        beta2=table["betas"][1],
        weight_decay=table["weight_decay"],
        eps=table["eps"],
    )


class Adam(internals.Unwrapped, torch.optim.Adam):
    """`torch.optim.Adam(fused=True)` without the compiler, with the same state and bits."""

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
