"""Choosing the files that `eval` scores: test/, else val/, else those that the run has not seen."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from impasto.core.errors import UserError
from impasto.data.file_table import FileTable
from impasto.data.listing import File
from impasto.data.names import SPLITS

ALL = "all"
"""The `split` of data that names no part of itself for scores, and that the run has not seen."""
NOTHING_HELD_OUT = (
    "Nothing in this data was held out from training, and scores on training data flatter a "
    "model. Score it on other data: impasto eval MODEL OTHER_FOLDER. Or train it again with a "
    "test/ folder, or with a data.holdout above 0 and eight files or more."
)


def splits_to_score(
    files: Sequence[File], holdout: float, is_runs_data: bool, trained_on: Sequence[File] = ()
) -> NDArray[np.str_]:
    """The split of each file, with val for those to score. It refuses if there are none.

    `is_runs_data` says that the run read these very roots. The files that it has `trained_on` are
    never scored: elsewhere they are known by their checksums, under any name.
    """
    table = FileTable.of(files)
    splits = table.with_validation(holdout) if is_runs_data else table.splits
    is_test = splits == "test"
    if is_test.any():
        splits = np.where(is_test, "val", np.where(splits == "val", "test", "train"))
    elif not is_runs_data and not (splits == "val").any():
        splits = np.full_like(splits, "val")
    seen = FileTable.of(trained_on)
    if is_runs_data:
        seen_ids = set(seen.ids())
        is_seen = np.array([image in seen_ids for image in table.ids()], bool)
    else:
        is_seen = np.isin(table.column("checksum"), seen.column("checksum"))
    splits = np.where(is_seen, "train", splits)
    if not (splits == "val").any():
        raise UserError(NOTHING_HELD_OUT)
    return splits


def files_to_score(
    files: Sequence[File], holdout: float, is_runs_data: bool, trained_on: Sequence[File] = ()
) -> list[File]:
    """The files, with the splits that `splits_to_score` gives them."""
    splits = splits_to_score(files, holdout, is_runs_data, trained_on).tolist()
    return [replace(file, split=split) for file, split in zip(files, splits, strict=True)]


def training_files(files: Sequence[File], holdout: float) -> list[File]:
    """Those of a run's stored files that it trained on."""
    splits = FileTable.of(files).with_validation(holdout).tolist()
    return [file for file, split in zip(files, splits, strict=True) if split == "train"]


def split_in_words(
    files: Sequence[File], is_runs_data: bool, trained_on: Sequence[File] = ()
) -> str:
    """Which part of the data `splits_to_score` chooses."""
    table = FileTable.of(files)
    splits = set(table.splits)
    if not is_runs_data:  # data that has only a test/ folder is listed as if it were for training
        splits.add(SPLITS.get(files[0].key.partition("/")[0].lower()))
    if "test" in splits:
        return "test"
    if "val" in splits:
        return "val"
    if is_runs_data:
        return "held out by the run"
    if np.isin(table.column("checksum"), [file.checksum for file in trained_on]).any():
        return "what the run has not trained on"
    return ALL
