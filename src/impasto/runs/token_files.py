"""Token files: NumPy's .npz, without a pickle. The layout is in docs/tokenizers.md."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.notices import warn
from impasto.core.specs import grid_sizes
from impasto.core.storage import check_version, written_aside
from impasto.core.tokenizer import Tokenizer

VERSION = 1


class Encoded(NamedTuple):
    name: str
    size: tuple[int, int]
    tokens: Sequence[Tensor]
    """(1, h, w) for each level."""


def write_tokens(path: Path, items: Sequence[Encoded], tokenizer: Tokenizer) -> None:
    arrays: dict[str, Any] = {
        "format_version": np.array(VERSION),
        "tokenizer": np.array(tokenizer.identity()),
        "names": np.array([item.name for item in items]),
        "sizes": np.array([item.size for item in items], np.int32),
    }
    for number in range(len(tokenizer.levels)):
        grids = [item.tokens[number][0] for item in items]
        level = np.zeros((len(grids), *np.max([grid.shape for grid in grids], 0)), np.int32)
        for row, grid in zip(level, grids, strict=True):
            row[: grid.shape[0], : grid.shape[1]] = grid
        arrays[f"level_{number}"] = level
    with written_aside(path) as aside, aside.open("wb") as file:
        np.savez_compressed(file, **arrays)


def read_tokens(path: Path, tokenizer: Tokenizer) -> list[Encoded]:
    """All of a file is checked before any of it is given out. Only its levels are required."""
    arrays = _arrays(path)
    if "format_version" in arrays:
        check_version(path, arrays["format_version"].tolist(), VERSION)
    if "level_0" not in arrays:
        raise UserError(f"{path} has no array level_0. Name a file that `impasto encode` wrote.")
    if "tokenizer" in arrays and arrays["tokenizer"].tolist() != tokenizer.identity():
        raise UserError(
            f"{path} was made by another tokenizer, or by this run at another step, so its codes "
            "mean nothing to this one. Name that model (RUN/best is not RUN), or encode again."
        )
    found: list[Tensor] = []
    while (level := arrays.get(f"level_{len(found)}")) is not None:
        if level.dtype.kind not in "iu":
            raise UserError(f"{path} holds level_{len(found)} as {level.dtype}. Give integers.")
        found.append(torch.from_numpy(level.astype(np.int64)))
    if sum(name.startswith("level_") for name in arrays) > len(found):
        raise UserError(f"{path} has no level_{len(found)}, but a later one. Number them from 0.")
    levels = tokenizer.checked(found)
    if "tokenizer" not in arrays:
        warn(f"{path} does not say which tokenizer made it, so that cannot be checked.")

    items, names = [], _names(path, arrays, len(levels[0]))
    for row, size in enumerate(_sizes(path, arrays, levels, tokenizer)):
        pairs = zip(levels, grid_sizes(tokenizer.levels, *size), strict=True)
        tokens = [level[row : row + 1, :rows, :columns] for level, (rows, columns) in pairs]
        items.append(Encoded(names[row], size, tokens))
    return items


def _arrays(path: Path) -> dict[str, NDArray[Any]]:
    try:
        if path.is_file() and not zipfile.is_zipfile(path):
            raise ValueError("it is no .npz file, or it is cut off")
        with np.load(path, allow_pickle=False) as file:
            return {name: np.asarray(array) for name, array in file.items()}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise UserError(
            f"Cannot read {path}: {reason}. Name a file that `impasto encode` wrote."
        ) from error


def _names(path: Path, arrays: Mapping[str, NDArray[Any]], count: int) -> list[str]:
    if "names" not in arrays:
        return [f"{row:04d}" for row in range(count)]
    if arrays["names"].dtype.kind != "U" or arrays["names"].shape != (count,):
        raise UserError(f"{path} has {count} images, but not as many names. Mend or remove them.")
    names: list[str] = arrays["names"].tolist()
    for name in names:
        forms = PurePosixPath(name), PureWindowsPath(name)
        if not forms[0].name or "\0" in name or any(f.anchor or ".." in f.parts for f in forms):
            raise UserError(
                f"{path} has the name {name!r}, which is no path inside a folder. "
                "Mend it, or remove the array `names`."
            )
    return [str(PurePosixPath(name)) for name in names]


def _sizes(
    path: Path, arrays: Mapping[str, NDArray[Any]], levels: Sequence[Tensor], tokenizer: Tokenizer
) -> list[tuple[int, int]]:
    height, width = (side * tokenizer.levels[0].stride for side in levels[0].shape[1:])
    sizes = arrays.get("sizes", np.tile([height, width], (len(levels[0]), 1)))
    is_table = sizes.dtype.kind in "iu" and sizes.shape == (len(levels[0]), 2)
    if not (is_table and (sizes > 0).all() and (sizes <= [height, width]).all()):
        raise UserError(f"The sizes in {path} do not fit its tokens. Mend or remove that array.")
    return [(height, width) for height, width in sizes.tolist()]
