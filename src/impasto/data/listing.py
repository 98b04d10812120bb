"""A dataset's list of files, and the choice of those to validate on."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from impasto.core.seeds import derive_seed
from impasto.data.sources import Source

FEWEST_TO_HOLD_OUT = 8
IN_A_NOTE = "left out, as a note says"
"""The reason of skipped files that are not named one by one. A resume must still know them."""


@dataclass(frozen=True, slots=True)
class File:
    """One file of a dataset, with its split and its class."""

    source: int
    """Which of the data's roots holds it."""
    name: str
    stamp: str
    split: str
    """train, val or test."""
    label: str | None
    key: str
    """Its name without a folder that wraps everything: the same in a zip as once unpacked."""
    checksum: int = 0
    """CRC-32 of the content, once that has been read."""
    block: int = 0
    """If not 0, it is shared by the files that can only be read together."""

    @property
    def id(self) -> str:
        """A name that is unique in the dataset, and stays the same when the data moves."""
        return f"{self.source}/{self.key}"


class Skipped(NamedTuple):
    path: str
    reason: str


@dataclass
class Listing:
    """The image files of some roots, none of which has been opened yet."""

    sources: Sequence[Source]
    files: Sequence[File] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    others: list[tuple[int, str]] = field(default_factory=list)
    """The source and the name of each file that is no image, such as captions or a licence."""
    fingerprint: str = ""
    """The sources' fingerprint from before they were listed, if it was taken."""
    notes: list[str] = field(default_factory=list)
    """What reading has left out or reinterpreted. Each is a line to show to the user."""
    label_faults: list[str] = field(default_factory=list)
    """Why the files' labels are incomplete. A run with classes refuses the data with these."""
    left_out: list[File] = field(default_factory=list)
    """Masks, and the pictures that data.include does not name."""
    sizes: dict[tuple[int, str], int] = field(default_factory=dict)
    """The bytes of those `others` that are over 1 MiB, so that they can be refused unread."""

    def path(self, file: File) -> str:
        return os.path.join(self.sources[file.source].path, file.name)

    def name(self, file: File) -> str:
        """A file's name in a note: with its root only where there are several."""
        return file.name if len(self.sources) == 1 else self.path(file)

    def leave_out(self, files: Iterable[File]) -> None:
        """Record files that are not used, and that need no warning each."""
        for file in files:
            self.left_out.append(file)
            self.skipped.append(Skipped(self.path(file), IN_A_NOTE))


def unlabelled(files: Sequence[File]) -> list[File]:
    return [replace(file, label=None) for file in files]


def with_validation(files: Sequence[File], share: float) -> list[File]:
    """`files` with the ones to validate on marked val: those of val/, else a share of train/."""
    codes: dict[str | None, int] = {}
    labels = np.array([codes.setdefault(file.label, len(codes)) for file in files], np.int64)
    draws = np.array([holdout_draw(file.key) for file in files])
    splits = validation_splits(np.array([file.split for file in files]), labels, draws, share)
    pairs = zip(files, splits.tolist(), strict=True)
    return [file if file.split == split else replace(file, split=split) for file, split in pairs]


def holdout_draw(key: str) -> float:
    """A number in [0, 1) from the name alone, so that adding files moves no other's split."""
    return derive_seed("holdout", key) / 2**63


def validation_splits(
    splits: NDArray[np.str_], labels: NDArray[Any], draws: NDArray[np.float64], share: float
) -> NDArray[np.str_]:
    """The splits that `with_validation` gives, on arrays. `labels` are numbers from -1."""
    is_train = splits == "train"
    if (splits == "val").any() or not share or is_train.sum() < FEWEST_TO_HOLD_OUT:
        return splits
    # The file with the highest draw in each class always trains, so that no class is emptied.
    highest = np.zeros(labels.max() + 2)
    np.maximum.at(highest, labels[is_train], draws[is_train])
    free = np.where(is_train & (draws < highest[labels]), draws, 2)
    return np.where(free <= min(1, max(share, free.min())), "val", splits)
