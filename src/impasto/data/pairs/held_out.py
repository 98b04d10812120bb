"""Choosing the pictures of two domains that `eval` scores."""

from collections.abc import Sequence
from dataclasses import replace

from impasto.data.file_table import FileTable
from impasto.data.held_out import ALL, files_to_score, split_in_words
from impasto.data.listing import File
from impasto.data.pairs.layout import split_in_path
from impasto.data.pairs.spec import Domains
from impasto.data.pairs.splits import split_rows
from impasto.data.pixels.cache import Cache


def training_files(caches: Sequence[Cache], holdout: float, domains: Domains) -> list[list[File]]:
    """The files of A and of B that a run with these stored caches trained on."""
    if not caches:
        return [[], []]
    a, b = caches
    rows_a, rows_b = split_rows(
        a.files, b.files, holdout, paired=domains.paired, in_pairs=domains.in_pairs
    )
    return [[a.files[row] for row in rows_a.train], [b.files[row] for row in rows_b.train]]


def caches_to_score(
    caches: Sequence[Cache],
    trained_on: Sequence[Sequence[File]],
    holdout: float,
    *,
    is_runs_data: bool,
    paired: bool,
) -> tuple[Cache, Cache, str]:
    """The caches of A and B with the files to score marked val, and which part those are.

    `is_runs_data` says that the run read these very roots. A pair goes where its target does.
    """
    a, b = caches
    files_a, files_b = list(a.files), list(b.files)
    part = split_in_words([*files_b, *files_a], is_runs_data, [*trained_on[0], *trained_on[1]])
    if part == ALL and split_in_path(files_a[0]) in ("test", "val"):  # as with testA/ alone
        part = str(split_in_path(files_a[0]))
    if is_runs_data:
        rows = split_rows(a.files, b.files, holdout, paired=paired, in_pairs=False)
        for files, (_, held_out) in zip((files_a, files_b), rows, strict=True):
            for row in held_out:
                files[row] = replace(files[row], split="val")
    files_b = files_to_score(files_b, 0, is_runs_data, trained_on[1])
    if paired:
        split_of = {file.label: file.split for file in files_b}
        files_a = [replace(file, split=split_of.get(file.label, "train")) for file in files_a]
    else:
        files_a = files_to_score(files_a, 0, is_runs_data, trained_on[0])
    return replace(a, files=FileTable.of(files_a)), replace(b, files=FileTable.of(files_b)), part
