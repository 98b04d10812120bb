"""Choosing the files that `eval` scores: test/, else val/, else the run's own, else all."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from impasto.data.file_table import FileTable
from impasto.data.layout import SPLITS, File


def splits_to_score(files: Sequence[File], holdout: float, is_own: bool) -> NDArray[np.str_]:
    """The split of each file, with val for those to score. `is_own`: the run trained on them."""
    table = FileTable.of(files)
    splits = table.splits
    if (is_test := splits == "test").any():
        return np.where(is_test, "val", np.where(splits == "val", "test", "train"))
    if is_own or (splits == "val").any():
        return table.with_validation(holdout)
    return np.full_like(splits, "val")


def files_to_score(files: Sequence[File], holdout: float, is_own: bool) -> list[File]:
    """The files themselves, with those splits."""
    splits = splits_to_score(files, holdout, is_own).tolist()
    return [replace(file, split=split) for file, split in zip(files, splits, strict=True)]


def split_in_words(files: Sequence[File], is_own: bool) -> str:
    # Data that has only a test/ folder is listed as if it were for training.
    found = {*FileTable.of(files).splits, SPLITS.get(files[0].key.partition("/")[0].lower())}
    if found & {"test", "val"}:
        return "test" if "test" in found else "val"
    return "held out by the run" if is_own else "all"
