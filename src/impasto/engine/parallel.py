"""Data parallelism, by explicit collectives.

`DistributedDataParallel` expects one forward and one backward over fixed parameters, which a step
of several phases breaks. Here weights are broadcast once, and each phase sums its own gradients.
"""

import atexit
import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import lru_cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from impasto.core.errors import ImpastoError, UserError

T = TypeVar("T")

_BUCKET_ELEMENTS = 2**23


class World:
    """The processes of a run. With a single one, every method is trivial."""

    def __init__(self, control: Any = None) -> None:
        self._control = control
        self.rank = dist.get_rank() if control else 0
        self.size = dist.get_world_size() if control else 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def micro_batches(self, batch_size: int, micro_batch_size: int) -> dict[int, range]:
        """This process's rows of the global batch, by the number of their slot in it."""
        if batch_size < self.size:
            raise UserError(
                f"train.batch_size={batch_size} cannot be shared by {self.size} processes. "
                f"Make it at least {self.size}, or use fewer devices."
            )
        slots = max(batch_size // micro_batch_size, self.size)
        return {
            slot: range(slot * batch_size // slots, (slot + 1) * batch_size // slots)
            for slot in range(self.rank, slots, self.size)
        }

    def gather(self, value: T) -> list[T]:
        """Every process's `value`, by rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, group=self._control)
        return values

    def on_main(self, function: Callable[[], T]) -> T:
        """Call `function` in the main process only. All get its result, or raise its error."""
        if self.size == 1:
            return function()
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome[0] = function()
            except ImpastoError as error:
                outcome[0] = error
        dist.broadcast_object_list(outcome, 0, group=self._control)
        if isinstance(outcome[0], ImpastoError):
            raise outcome[0]
        return outcome[0]

    def largest(self, *numbers: int) -> list[int]:
        """The maximum of each number over all processes. It does not wait for the device."""
        if self.size == 1:
            return list(numbers)
        tensor = torch.tensor(numbers)
        dist.all_reduce(tensor, dist.ReduceOp.MAX, group=self._control)
        return tensor.tolist()

    def broadcast(self, module: nn.Module) -> None:
        """Give every process the main one's weights."""
        if self.size > 1:
            tensors = [*module.parameters(), *module.buffers()]
            _in_buckets(tensors, lambda flat: dist.broadcast(flat, 0))

    def sum_gradients(self, parameters: Sequence[Tensor]) -> None:
        if self.size == 1:
            return
        # Processes may take different branches. All must reduce the same tensors, yet a weight
        # that none of them used must keep None: given zeros, Adam's momentum would still move it.
        used = self.largest(*(p.grad is not None for p in parameters))
        grads = []
        for parameter, is_used in zip(parameters, used, strict=True):
            if is_used:
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
                grads.append(parameter.grad)
        _in_buckets(grads, dist.all_reduce)

    def sum_(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor


@torch.no_grad()
def _in_buckets(tensors: Sequence[Tensor], collective: Callable[[Tensor], object]) -> None:
    """Apply an in-place collective to many tensors in few calls."""
    buckets: list[list[Tensor]] = []
    size = 0
    for tensor in tensors:
        if not buckets or size >= _BUCKET_ELEMENTS or tensor.dtype != buckets[-1][0].dtype:
            buckets.append([])
            size = 0
        buckets[-1].append(tensor)
        size += tensor.numel()
    for bucket in buckets:
        flat = torch.cat([tensor.reshape(-1) for tensor in bucket])
        collective(flat)
        for tensor, part in zip(bucket, flat.split([t.numel() for t in bucket]), strict=True):
            tensor.copy_(part.view(tensor.shape))


def join(device: torch.device) -> World:
    """The processes that torchrun, `--devices` or the caller has started; or this one alone."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and not dist.is_initialized():
        dist.init_process_group(
            "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo",
            init_method=os.environ.get("IMPASTO_RENDEZVOUS", "env://"),
            rank=int(os.environ["RANK"]),
            world_size=int(os.environ["WORLD_SIZE"]),
        )
        atexit.register(leave)
    if dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1:
        return _world_of(dist.group.WORLD)
    return World()


def leave() -> None:
    _world_of.cache_clear()
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()


@lru_cache(maxsize=1)
def _world_of(_default_group: object) -> World:
    # Decisions travel on a CPU group of their own. It never stalls the GPU, and it may wait as
    # long as the main process needs to decode a dataset or to write a checkpoint.
    return World(dist.new_group(backend="gloo", timeout=timedelta(days=2)))
