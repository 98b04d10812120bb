"""Reads the files that hold prompts: lines of text, or sentence vectors."""

import io
from pathlib import Path

import torch
from torch import Tensor

from impasto.core.errors import UserError
from impasto.data.arrays import read_vectors
from impasto.data.sources import Folder, TooLarge, read_at_most
from impasto.data.text.json_captions import captions_in, json_objects
from impasto.io.text_files import decode_text

MAX_TEXT_BYTES = 2**26
MAX_VECTOR_BYTES = 2**31


def lines(path: str | Path) -> list[str]:
    """The prompts of a text file: one on each line that is not blank, or those of its JSON."""
    text = decode_text(_read(path, MAX_TEXT_BYTES), path)
    items = json_objects(text) or text.split("\n")
    prompts = [prompt for item in items for prompt in captions_in(item)]
    if not prompts:
        raise UserError(f"{path} is empty. Write one prompt on each line.")
    return prompts


def vectors(path: str | Path) -> Tensor:
    """The sentence vectors of a .npy file, (..., D)."""
    return torch.from_numpy(read_vectors(io.BytesIO(_read(path, MAX_VECTOR_BYTES)), Path(path)))


def _read(path: str | Path, limit: int) -> bytes:
    try:
        return read_at_most(Folder(Path()), str(Path(path).expanduser()), limit)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except TooLarge as error:
        raise UserError(
            f"{path} is larger than {limit >> 20:,} MiB, the limit for a file of prompts. Check "
            "the path, or split the file."
        ) from error
