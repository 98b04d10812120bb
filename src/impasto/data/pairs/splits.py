"""Choosing the files of two domains to train on, and to validate on. Partners stay together."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from impasto.data.listing import File, unlabelled, with_validation
from impasto.data.pairs.layout import shared_names


class Rows(NamedTuple):
    """The rows of one domain's files to train on, and to validate on."""

    train: list[int]
    held_out: list[int]


def split_rows(
    a: Sequence[File], b: Sequence[File], holdout: float, *, paired: bool, in_pairs: bool
) -> list[Rows]:
    """For A and for B, the rows to train and to validate on. Partners have the same places."""
    if not paired:
        return [_rows(files, holdout) for files in (a, b)]
    shared = shared_names(a, b)
    keyed = [replace(file, key=str(file.label), label=None) for file in a if file.label in shared]
    splits = {file.key: file.split for file in with_validation(keyed, holdout)}
    return [_partners(files, splits, in_pairs) for files in (a, b)]


def _rows(files: Sequence[File], holdout: float) -> Rows:
    marked = with_validation(unlabelled(files), holdout)
    return _by_split({row: file.split for row, file in enumerate(marked)})


def _partners(files: Sequence[File], splits: Mapping[str, str], in_pairs: bool) -> Rows:
    """The rows to train and to validate on, in the order of `splits`, which has the pairs."""
    row_of = {file.label: row for row, file in enumerate(files)}
    train, held_out = _by_split({row_of[name]: split for name, split in splits.items()})
    others = () if in_pairs else enumerate(files)
    lonely = [row for row, file in others if file.split == "train" and file.label not in splits]
    return Rows(train + lonely, held_out)


def _by_split(splits: Mapping[int, str]) -> Rows:
    train = [row for row, split in splits.items() if split == "train"]
    return Rows(train, [row for row, split in splits.items() if split == "val"])
