"""Batches for inference that shrink when memory runs out."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from impasto.core.errors import NO_ROOM_FOR_KERNELS, is_out_of_memory

T = TypeVar("T")


class NoRoom(MemoryError):
    """The work does not fit into memory, even with one example at a time."""


class Shrinking:
    """Repeats work with halved batches until it fits, and remembers the size that did.

    The work chooses its batch sizes through `batch_limit`, and must be safe to begin again.
    """

    def __init__(self) -> None:
        self._divisor = 1
        self._largest = 1

    def run(self, work: Callable[[], T]) -> T:
        token = _ACTIVE.set(self)
        try:
            while True:
                self._largest = 1
                try:
                    return work()
                except Exception as error:
                    if not _may_fit_when_smaller(error):
                        raise
                    if self._largest == 1:
                        raise NoRoom(str(error)) from None
                self._divisor *= 2
        finally:
            _ACTIVE.reset(token)

    def limit(self, usual: int) -> int:
        size = max(1, usual // self._divisor)
        self._largest = max(self._largest, size)
        return size


_ACTIVE: ContextVar[Shrinking | None] = ContextVar("shrinking", default=None)


def batch_limit(usual: int) -> int:
    """How many examples to take at once: `usual`, or fewer if `Shrinking` found that too many."""
    active = _ACTIVE.get()
    return max(1, usual) if active is None else active.limit(usual)


def _may_fit_when_smaller(error: Exception) -> bool:
    cause = error.__cause__ or error
    # oneDNN may crash if it is used again after it has failed.
    return is_out_of_memory(cause) and str(cause) != NO_ROOM_FOR_KERNELS
