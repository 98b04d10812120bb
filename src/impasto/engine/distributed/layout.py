"""How weights are placed on the processes: replicated here, and sharded in `sharding`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from impasto.core.devices import place
from impasto.core.phases import Loss
from impasto.core.recipe import Recipe
from impasto.engine.distributed.parallel import World


@dataclass(frozen=True)
class Part:
    """This process's rows of a tensor that has `rows` in all."""

    tensor: Tensor
    rows: int


class Layout:
    """Weights that are replicated in every process.

    A `weight` is a parameter of `live`. An optimizer moves `local(weight)`, this process's part.
    """

    def __init__(self, recipe: Recipe, device: torch.device, world: World) -> None:
        self.device, self.world = device, world
        self.live = place(recipe, device)
        """The recipe whose losses are computed."""
        self.rows: dict[Tensor, tuple[slice, int]] = {}
        """For each `local` that is not whole: which rows it has, and of how many."""
        world.broadcast([*recipe.parameters(), *recipe.buffers()])

    def local(self, weight: Tensor) -> Tensor:
        return weight

    def run(self, loss: Callable[[], Loss]) -> Loss:
        return loss()

    def sum_gradients(self, weights: Sequence[Tensor]) -> None:
        """Give the `local` of each weight its gradient over all processes."""
        self.world.sum_gradients(weights)

    def norm(self, local: Sequence[Tensor]) -> Tensor:
        """The norm of the whole gradient, the same in every process."""
        gradients = [tensor.grad for tensor in local if tensor.grad is not None]
        return get_total_norm(gradients, foreach=self.foreach).to(self.device)

    @property
    def foreach(self) -> bool | None:
        return True if self.device.type == "cpu" else None

    def stored(self, value: Any, local: Tensor) -> Any:
        """What a checkpoint gets for `value`, which belongs to `local` as a moment does."""
        if local in self.rows and isinstance(value, Tensor) and value.shape == local.shape:
            return Part(value, self.rows[local][1])
        return value

    def restored(self, value: Any, local: Tensor) -> Any:
        """This process's part of a `value` from a checkpoint, whatever layout has stored it."""
        if isinstance(value, Part):
            return value.tensor
        if local in self.rows and isinstance(value, Tensor) and value.ndim == local.ndim:
            return value[self.rows[local][0]]
        return value

    def state_dict(self) -> dict[str, Any]:
        return dict(self.live.state_dict())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.live.load_state_dict(state)

    @contextmanager
    def gathered(self, *, on_device: bool = True) -> Iterator[None]:
        """The caller's own recipe has the weights of `live`. Every process must enter."""
        yield


def local_rows(rows: int, world: World) -> slice | None:
    """This process's share of so many rows, as FSDP2 cuts them. None if one would get nothing."""
    each = -(-rows // world.size)
    if world.size == 1 or each * (world.size - 1) >= rows:
        return None
    return slice(each * world.rank, min(rows, each * (world.rank + 1)))
