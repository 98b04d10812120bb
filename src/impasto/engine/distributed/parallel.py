"""Data parallelism, by explicit collectives.

`DistributedDataParallel` expects one forward and one backward over fixed parameters, which a step
of several phases breaks. Here weights are broadcast once, and each phase sums its own gradients.
"""

import atexit
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from impasto.core.errors import ImpastoError, LostContact, UserError
from impasto.engine.distributed.rendezvous import init_process_group, timeout

T = TypeVar("T")

_BUCKET_ELEMENTS = 2**23


class World:
    """The processes of a run. With a single one, every method is trivial."""

    def __init__(self, control: Any = None) -> None:
        self.control = control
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
        dist.all_gather_object(values, value, group=self.control)
        return values

    def on_main(self, function: Callable[[], T]) -> T:
        """Call `function` in the main process only. All get its result, or raise its error."""
        if self.size == 1:
            return function()
        result: list[Any] = [self.each(lambda: function() if self.is_main else None)]
        dist.broadcast_object_list(result, 0, group=self.control)
        return result[0]

    def each(self, function: Callable[[], T]) -> T:
        """Call `function`, which makes no collective call, in every process. If one fails, all do.

        It may take any time: a heartbeat tells the others that this process is slow, and not dead.
        """
        if self.size == 1:
            return function()
        done = threading.Event()
        failure = None

        def heartbeat() -> None:
            while self.largest(not done.wait(timeout().total_seconds() / 4))[0]:
                pass

        with ThreadPoolExecutor(1) as thread:
            beating = thread.submit(heartbeat)
            try:
                result = function()
            except Exception as error:
                failure = error
            finally:
                done.set()
            beating.result()
        self.share(failure)
        return result

    def share(self, failure: Exception | None) -> None:
        """If any process has a failure, raise it in all."""
        if not self.largest(failure is not None)[0]:
            return
        shareable = failure
        if failure is not None and not isinstance(failure, ImpastoError):
            shareable = LostContact(f"Process {self.rank} failed: {failure!r}.")
        first = next(filter(None, self.gather(shareable)))
        raise failure or first

    def largest(self, *numbers: int) -> list[int]:
        """The maximum of each number over all processes. It does not wait for the device."""
        if self.size == 1:
            return list(numbers)
        tensor = torch.tensor(numbers)
        dist.all_reduce(tensor, dist.ReduceOp.MAX, group=self.control)
        return tensor.tolist()

    def broadcast(self, tensors: Sequence[Tensor], *, on_cpu: bool = False) -> None:
        """Give every process the main one's values."""
        if self.size > 1:
            group = self.control if on_cpu else None
            _in_buckets(tensors, lambda flat: dist.broadcast(flat, 0, group))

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
        init_process_group("nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo")
        atexit.register(leave)
    if dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1:
        return _world_of(dist.group.WORLD)
    return World()


def leave() -> None:
    _world_of.cache_clear()
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()


def has_lost_contact(error: Exception) -> bool:
    return isinstance(error, dist.DistError) or "gloo/transport" in str(error)


@contextmanager
def naming_lost_contact() -> Iterator[None]:
    """Reword a failed collective, whose traceback would hide the cause in another process."""
    try:
        yield
    except RuntimeError as error:
        if not has_lost_contact(error):
            raise
        raise LostContact(
            "Another process of this run has ended, or has not answered for "
            f"{timeout().total_seconds():g} s (IMPASTO_TIMEOUT). Its own output has the cause. "
            "The same command resumes from the last checkpoint."
        ) from error


@lru_cache(maxsize=1)
def _world_of(_default_group: object) -> World:
    # Decisions travel on a CPU group of their own, which never stalls the GPU.
    return World(dist.new_group(backend="gloo", timeout=timeout()))
