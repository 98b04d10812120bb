"""The interface through which the engine reads data, and the resumable order of examples."""

import dataclasses
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import IterableDataset, default_collate

from impasto.core.errors import UserError
from impasto.core.nested import map_leaves
from impasto.core.phases import Batch
from impasto.core.seeds import derive_seed, forked
from impasto.core.values import Levels

Indices = NDArray[np.int64]
Seeds = NDArray[np.uint64]


@dataclasses.dataclass(frozen=True, eq=False)
class Blocks:
    """Runs of examples that can only be read together, such as Parquet's row groups."""

    numbers: Indices
    """The block of each example, counted from 0."""
    at_once: int
    """How many of them a reader can hold."""


class Batches(ABC):
    """Data that is read a batch at a time. It must survive pickling, for loader workers."""

    blocks: Blocks | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(self, indices: Indices, seeds: Seeds | None = None) -> Batch:
        """These examples, each augmented as its seed decides; with no seeds, as they are."""

    def packed(self, indices: Indices, seeds: Seeds | None = None) -> Batch:
        """The batch as it travels to the device, where it is `unpacked`."""
        return self.batch(indices, seeds)

    def order(self, seed: int, positions: range) -> tuple[Indices, Seeds]:
        """The `data_order` in which to train on it."""
        return data_order(seed, len(self), positions, self.blocks)


class PackedBatches(Batches):
    """Batches whose pictures travel as `Levels`."""

    @abstractmethod
    def packed(self, indices: Indices, seeds: Seeds | None = None) -> Batch: ...

    def batch(self, indices: Indices, seeds: Seeds | None = None) -> Batch:
        return unpacked(self.packed(indices, seeds))


def unpacked(batch: Batch) -> Batch:
    """The batch with each of its `Levels` scaled, on whichever device they are."""
    return map_leaves(Levels, Levels.scaled, batch)


def data_order(
    seed: int, size: int, positions: range, blocks: Blocks | None = None
) -> tuple[Indices, Seeds]:
    """The examples at some positions of a run's endless stream, and a seed for each.

    Every epoch is a permutation of its own. The order is a function of the position, so a count
    of examples seen is all that a resume needs, and workers and prefetching cannot disturb it.
    With `blocks`, an epoch deals them into windows, and finishes each window before the next.
    """
    stream = np.arange(positions.start, positions.stop, dtype=np.int64)
    parts = [stream[:0]]
    for epoch in range(positions.start // size, (positions.stop - 1) // size + 1):
        start, stop = max(0, positions.start - epoch * size), positions.stop - epoch * size
        parts.append(_permutation(seed, epoch, size, blocks)[start:stop])
    indices = np.concatenate(parts)
    return indices, _splitmix(np.uint64(derive_seed(seed, "augment")), stream.astype(np.uint64))


def uniforms(seeds: Seeds, purpose: str, count: int) -> NDArray[np.float64]:
    """For each example, `count` numbers in [0, 1) that its seed decides: (B, count)."""
    keys = seeds[:, None] ^ np.uint64(derive_seed(purpose))
    return (_splitmix(keys, np.arange(count, dtype=np.uint64)) >> np.uint64(11)) / 2.0**53


@lru_cache(maxsize=4)  # two epochs meet in a batch, while validation and refitting have their own
def _permutation(seed: int, epoch: int, size: int, blocks: Blocks | None) -> Indices:
    order = _shuffled(size, seed, "order", epoch)
    if blocks is None:
        return order
    count = int(blocks.numbers.max()) + 1
    windows = _shuffled(count, seed, "blocks", epoch) * math.ceil(count / blocks.at_once) // count
    return order[np.argsort(windows[blocks.numbers[order]], kind="stable")]


def _shuffled(size: int, *key: object) -> Indices:
    # Sorting hashes, where a shuffle would do, keeps the order the same in every NumPy version.
    return np.argsort(_splitmix(np.uint64(derive_seed(*key)), np.arange(size, dtype=np.uint64)))


def _splitmix(key: np.uint64 | Seeds, counters: Seeds) -> Seeds:
    """SplitMix64 (Steele et al. 2014): distinct counters give distinct, well-mixed numbers."""
    z: Any = key + counters * 0x9E3779B97F4A7C15
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


class DatasetBatches(Batches):
    """Reads batches from any indexable PyTorch dataset.

    The global generators are seeded for each item, so its own random transforms resume exactly.
    """

    def __init__(self, dataset: Any) -> None:
        if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
            raise UserError(
                f"{type(dataset).__name__} has no length or cannot be indexed, so a run on it "
                "could not resume. Give it __len__ and __getitem__, or pass a folder."
            )
        if len(dataset) == 0:
            raise UserError(f"{type(dataset).__name__} is empty. Pass a dataset with examples.")
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def batch(self, indices: Indices, seeds: Seeds | None = None) -> Batch:
        return collate(self.items(indices, seeds))

    def items(self, indices: Indices, seeds: Seeds | None = None) -> list[Any]:
        items = []
        python_state, numpy_state = random.getstate(), np.random.get_state()
        with forked():
            try:
                keys = indices if seeds is None else seeds
                for index, key in zip(indices.tolist(), keys.tolist(), strict=True):
                    random.seed(key)
                    np.random.seed(key % 2**32)
                    torch.default_generator.manual_seed(key)
                    items.append(self.dataset[index])
            finally:
                random.setstate(python_state)
                np.random.set_state(numpy_state)
        return items


def as_batches(data: Any) -> Batches:
    """`Batches` as they are, or those of an indexable PyTorch dataset."""
    return data if isinstance(data, Batches) else DatasetBatches(data)


def collate(items: list[Any]) -> Batch:
    """PyTorch's collation, which does not know dataclasses, extended to them."""
    first = items[0]
    if dataclasses.is_dataclass(first):
        names = [field.name for field in dataclasses.fields(first)]
        kind: Any = type(first)
        return kind(**{name: collate([getattr(item, name) for item in items]) for name in names})
    if isinstance(first, Mapping):
        return {key: collate([item[key] for item in items]) for key in first}
    if type(first) in (list, tuple):
        if all(isinstance(part, str) for part in first):  # captions, of which each has its number
            return items
        return type(first)(collate(list(column)) for column in zip(*items, strict=True))
    return None if first is None else default_collate(items)


def fixed_choice(data: Batches, most: int) -> Indices:
    """Always the same examples, from all over the data and in no order of class."""
    return np.asarray(data.order(0, range(min(most, len(data))))[0])
