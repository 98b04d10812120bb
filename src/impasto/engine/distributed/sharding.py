"""Weights that are shared out among the processes, by FSDP2 (Zhao et al. 2023).

A copy of the recipe is sharded, and trains. The caller's own stays plain and on the CPU, and gets
the weights whenever they are looked at: previews, validation and export need know nothing of this.
Optimizers and averages see each process's rows as ordinary tensors.
"""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.utils.parametrize import ParametrizationList

from impasto.core.errors import UserError
from impasto.core.phases import Loss
from impasto.core.recipe import Recipe
from impasto.engine.distributed.layout import Layout, local_rows
from impasto.engine.distributed.parallel import World
from impasto.engine.memory import blocks


class ShardedLayout(Layout):
    """Weights of which each process holds some rows."""

    def __init__(self, recipe: Recipe, device: torch.device, world: World) -> None:
        self.device = device
        self.world = world
        self._whole = recipe.cpu()
        world.broadcast([*recipe.parameters(), *recipe.buffers()], on_cpu=True)
        self.live = copy.deepcopy(recipe)
        self._root = _Root(self.live)
        units = blocks(self.live)
        shared = _shardable(self.live, units, world)
        for weight in shared:
            weight.data = weight.data.contiguous()
        kept = {p for p in self.live.parameters() if p not in shared}
        mesh = init_device_mesh(device.type, (world.size,))
        for unit in [*units, self._root]:
            if unit is self._root or not shared.isdisjoint(unit.parameters()):
                cut = fully_shard(unit, mesh=mesh, reshard_after_forward=True, ignored_params=kept)
                # PyTorch 2.9 moves uneven shards to new memory when it first gathers them. That
                # must come before the optimizers get their views, or those rows never learn.
                cut.unshard()
                cut.reshard()
        for weight in kept:
            weight.data = weight.data.to(device)
        with torch.no_grad():
            weights = (p for p in self.live.parameters() if isinstance(p, DTensor))
            self._local: dict[Tensor, Tensor] = {p: p.to_local().detach() for p in weights}
        self.rows = {}
        for whole, local in self._local.items():
            rows = local_rows(len(whole), world)
            assert rows is not None
            self.rows[local] = rows, len(whole)

    def local(self, weight: Tensor) -> Tensor:
        return self._local.get(weight, weight)

    def run(self, loss: Callable[[], Loss]) -> Loss:
        try:
            return Loss(*self._root(loss))
        except RuntimeError as error:
            if "DTensor" not in str(error):
                raise
            raise UserError(
                "train.shard cannot shard this model: it reads a block's weights from outside that "
                "block, where each process has only a part of them. Call the block instead, keep "
                "it out of any ModuleList and Sequential, or leave train.shard out."
            ) from error

    def sum_gradients(self, weights: Sequence[Tensor]) -> None:
        super().sum_gradients([weight for weight in weights if weight not in self._local])
        for weight in weights:
            mean = weight.grad
            if isinstance(mean, DTensor):
                self._local[weight].grad = mean.to_local().mul_(self.world.size)
                weight.grad = None

    def norm(self, local: Sequence[Tensor]) -> Tensor:
        parts = super().norm([tensor for tensor in local if tensor in self.rows])
        rest = super().norm([tensor for tensor in local if tensor not in self.rows])
        return (self.world.sum_(parts.square()) + rest.square()).sqrt()

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        for key, weight in self._stored_weights().items():
            state[key] = self.stored(self._local[weight], self._local[weight])
        return state

    @torch.no_grad()
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        rest = dict(state)
        for key, weight in self._stored_weights().items():
            local = self._local[weight]
            local.copy_(self.restored(state[key], local).view(local.shape))
            rest[key] = weight
        super().load_state_dict(rest)

    def _stored_weights(self) -> dict[str, Tensor]:
        """The sharded ones by their keys in the state dict, which may rename or omit parameters."""
        state = self.live.state_dict(keep_vars=True)
        return {key: weight for key, weight in state.items() if isinstance(weight, DTensor)}

    @contextmanager
    def gathered(self, *, on_device: bool = True) -> Iterator[None]:
        state = self.live.state_dict()
        for key, value in state.items():
            if isinstance(value, DTensor):
                state[key] = value.full_tensor().cpu()
        self._whole.load_state_dict(state)
        del state
        try:
            self._whole.to(self.device if on_device else "cpu")
            yield
        finally:
            self._whole.cpu()


class _Root(nn.Module):
    """FSDP2 wants one module around all that a backward pass goes through."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe

    def forward(self, loss: Callable[[], Loss]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        result = loss()
        return dict(result.terms), dict(result.metrics)


def _shardable(recipe: Recipe, units: Sequence[nn.Module], world: World) -> set[Tensor]:
    """The blocks' matrices. Vectors are too small to matter, and stay whole."""
    lists = (part for part in recipe.modules() if isinstance(part, ParametrizationList))
    parametrized = {weight for part in lists for weight in part.parameters()}
    owners = Counter(weight for part in recipe.modules() for weight in part.parameters(False))
    tied = {weight for weight, count in owners.items() if count > 1}
    inside = {weight for unit in units for weight in unit.parameters() if weight.ndim > 1}
    chosen: set[Tensor] = {w for w in inside - parametrized - tied if local_rows(len(w), world)}
    if not chosen:
        reason = "it has no layers in a ModuleList or a Sequential, which is where it would be cut"
        if inside:
            reason = f"its weights have too few rows for {world.size} processes, or are tied"
        if inside and inside <= parametrized:
            reason = "spectral norm, or another parametrization, needs each of its weights whole"
        raise UserError(f"train.shard cannot shard this model: {reason}. Leave train.shard out.")
    return chosen
