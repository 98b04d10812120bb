"""Reads the files that hold prompts: lines of text, or sentence vectors."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import torch
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.notices import warn
from impasto.data.arrays import read_vectors
from impasto.data.text.captions import texts_in
from impasto.data.text.paragraphs import is_one_description
from impasto.storage.text_files import decode_text

MAX_TEXT_BYTES = 2**26
MAX_VECTOR_BYTES = 2**31


def lines(path: str | Path) -> list[str]:
    """The prompts of a text file, one on each line. Blank lines are left out."""
    with _opened(path, MAX_TEXT_BYTES) as file:
        content = file.read(MAX_TEXT_BYTES + 1)  # a pipe has no size to ask for
    _require_size(path, len(content), MAX_TEXT_BYTES)
    text = decode_text(content, path).text
    if not (prompts := texts_in(text.split("\n"))):
        raise UserError(f"{path} is empty. Write one prompt on each line.")
    if is_one_description(text):
        warn(
            f"{path} is read as {len(prompts):,} prompts, one on each line, but looks like one "
            "description. If it is, put it on one line."
        )
    return prompts


def vectors(path: str | Path) -> Tensor:
    """The sentence vectors of a .npy file, (..., D)."""
    with _opened(path, MAX_VECTOR_BYTES) as file:
        return torch.from_numpy(read_vectors(file, Path(path)))


@contextmanager
def _opened(path: str | Path, limit: int) -> Iterator[IO[bytes]]:
    try:
        _require_size(path, Path(path).expanduser().stat().st_size, limit)
        with Path(path).expanduser().open("rb") as file:
            yield file
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _require_size(path: str | Path, size: int, limit: int) -> None:
    if size > limit:
        raise UserError(
            f"{path} is larger than {limit >> 20:,} MiB, the limit for a file of prompts. Check "
            "the path, or split the file."
        )
