"""Randomness that is derived from where it is used, so that none of it has to be saved."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

CPU = torch.device("cpu")


def derive_seed(*key: object) -> int:
    """A 63-bit seed that depends on `key` alone, in any process and Python version."""
    text = "\0".join(map(str, key)).encode(errors="surrogatepass")  # file names may be any bytes
    digest = hashlib.blake2b(text, digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def reseed(device: torch.device, *key: object) -> None:
    """Seed the global generators of the CPU and of `device`, which dropout and the like use."""
    seed = derive_seed(*key)
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def forked(device: torch.device = CPU) -> Iterator[None]:
    """Put the global generators back afterwards, so that the caller's own draws are unaffected."""
    devices = [] if device.type == "cpu" else [device.index or 0]
    with torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
        yield


class Draw(NamedTuple):
    """One request for noise. With the key of any step, it gives that step's numbers."""

    sampler: Callable[..., Tensor]
    shape: tuple[int, ...]
    rows: range
    path: tuple[object, ...]
    """What follows the key: its branch, and its number there."""


class Noise:
    """Random numbers for some rows of a larger batch.

    A row gets the same numbers however the batch is cut up. That is why micro-batches and
    processes do not change a run, and why sample 7 is one picture whether you ask for 8 or 800.
    """

    # Rows are drawn in blocks, which bounds both the number of calls and the wasted draws.
    BLOCK = 32

    def __init__(
        self,
        *key: object,
        rows: range,
        total: int,
        device: torch.device = CPU,
        portable: bool = False,
    ) -> None:
        """`rows` out of `total`. `portable` draws on the CPU: the same numbers on any device."""
        self.rows = rows
        self.total = total
        self.device = device
        self._key = key
        self._source = CPU if portable else device
        self._branch: tuple[str, ...] = ()
        self._draws = 0
        self._record: list[Draw] | None = None
        self._supply: Mapping[Draw, Tensor] = {}

    def normal(self, *shape: int) -> Tensor:
        """Standard normal numbers: (B, *shape)."""
        return self._draw(torch.randn, shape)

    def uniform(self, *shape: int) -> Tensor:
        """Uniform numbers in [0, 1): (B, *shape)."""
        return self._draw(torch.rand, shape)

    def bulk_uniform(self, *shape: int) -> Tensor:
        """Uniform numbers (B, *shape) for rows of many thousands: none is drawn in vain.

        On the CPU they come from NumPy's SFC64, which is over twice as fast as PyTorch's twister.
        """
        self._draws += 1
        drawn = torch.empty(len(self.rows), *shape, dtype=torch.float32, device=self._source)
        for row, numbers in zip(self.rows, drawn, strict=True):
            seed = derive_seed(*self._key, *self._branch, self._draws, row)
            if numbers.is_cpu:
                generator = np.random.Generator(np.random.SFC64(seed))
                generator.random(dtype=np.float32, out=numbers.numpy())
            else:
                numbers.uniform_(generator=torch.Generator(self._source).manual_seed(seed))
        return drawn.to(self.device)

    def stratified(self) -> Tensor:
        """(B,) uniform numbers that cover [0, 1) evenly over the whole batch: less variance."""
        rows = torch.arange(self.rows.start, self.rows.stop, device=self.device)
        return (rows + self.uniform()) / self.total

    def thinned(self, every: int) -> tuple[slice, Self, float]:
        """Choose one row in `every` of the whole batch, for work that is too dear for all.

        Gives their place among these rows, their own noise, and the weight that a mean over them
        has in a mean over these rows. If none is among them, one stands in at a weight of 0.
        """
        start, stop, total = (-(-n // every) for n in (self.rows.start, self.rows.stop, self.total))
        chosen = copy.copy(self)
        chosen.rows, chosen.total = range(start, max(stop, start + 1)), total
        chosen._branch, chosen._draws = (*self._branch, "thinned"), 0
        place = slice(-self.rows.start % every, None, every) if stop > start else slice(1)
        return place, chosen, (stop - start) / total * self.total / len(self.rows)

    def recorded(self) -> list[Draw]:
        """A list that the coming calls of `normal` and `uniform` are added to."""
        self._record = []
        return self._record

    def drawn(self, draws: Iterable[Draw]) -> dict[Draw, Tensor]:
        """The numbers that those calls would give here, ahead of time."""
        return {draw: self._numbers(draw) for draw in draws}

    def supplied(self, tensors: Mapping[Draw, Tensor]) -> Self:
        """A copy that hands out what was `drawn`, as a CUDA graph cannot seed a generator."""
        supplied = copy.copy(self)
        supplied._supply = tensors
        return supplied

    def _draw(self, sampler: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
        self._draws += 1
        draw = Draw(sampler, shape, self.rows, (*self._branch, self._draws))
        if self._record is not None:
            self._record.append(draw)
        return self._supply[draw] if draw in self._supply else self._numbers(draw)

    def _numbers(self, draw: Draw) -> Tensor:
        generator = torch.Generator(self._source)
        first, offset = divmod(draw.rows.start, self.BLOCK)
        blocks = []
        for block in range(first, (draw.rows.stop - 1) // self.BLOCK + 1):
            generator.manual_seed(derive_seed(*self._key, *draw.path, block))
            size = self.BLOCK, *draw.shape
            blocks.append(draw.sampler(size, generator=generator, device=self._source))
        drawn = blocks[0] if len(blocks) == 1 else torch.cat(blocks)
        return drawn[offset : offset + len(draw.rows)].to(self.device)
