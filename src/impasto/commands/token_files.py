"""Token files: NumPy's .npz, without a pickle. The layout is in docs/tokenizers.md."""

import math
import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.notices import warn
from impasto.core.specs import grid_sizes
from impasto.data.pixels.decoding import MAX_PIXELS
from impasto.nn.tokenizer import Tokenizer
from impasto.storage.atomic import check_version, written_aside

VERSION = 1
MAX_BYTES = 2**32
MAX_IMAGES = 10_000_000

_OURS = re.compile(r"(format_version|tokenizer|names|sizes|level_\d+)\.npy")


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
    levels = [[item.tokens[n][0] for item in items] for n in range(len(tokenizer.levels))]
    shapes = [(len(items), *np.max([grid.shape for grid in own], 0).tolist()) for own in levels]
    size = sum(4 * math.prod(shape) for shape in shapes) + sum(a.nbytes for a in arrays.values())
    if size > MAX_BYTES or len(items) > MAX_IMAGES:
        raise UserError(
            f"Each padded to the largest, these images would make {path} too large: {_limits()}. "
            "Encode fewer at a time, or pass --resize."
        )
    for number, (grids, shape) in enumerate(zip(levels, shapes, strict=True)):
        level = np.zeros(shape, np.int32)
        for row, grid in zip(level, grids, strict=True):
            row[: grid.shape[0], : grid.shape[1]] = grid
        arrays[f"level_{number}"] = level
    with written_aside(path) as aside, aside.open("wb") as file:
        np.savez_compressed(file, **arrays)


def read_tokens(path: Path, tokenizer: Tokenizer) -> list[Encoded]:
    """All of a file is checked before any of it is given out. Only its levels are required."""
    arrays = _arrays(path)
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


def _limits() -> str:
    return f"a token file holds up to {MAX_IMAGES:,} images and {MAX_BYTES / 2**30:g} GiB unpacked"


def _arrays(path: Path) -> dict[str, NDArray[Any]]:
    """The version comes first, as a later one may hold anything; then what each says of itself."""

    def read(member: str) -> NDArray[Any]:
        with archive.open(member) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    try:
        if path.is_file() and not zipfile.is_zipfile(path):
            raise ValueError("it is no .npz file, or it is cut off")
        with zipfile.ZipFile(path) as archive:
            members = set(filter(_OURS.fullmatch, archive.namelist()))
            if "format_version.npy" in members:
                _require_small(archive, {"format_version.npy"})
                check_version(path, read("format_version.npy").tolist(), VERSION)
            _require_small(archive, members)
            return {member.removesuffix(".npy"): read(member) for member in members}
    except UserError:
        raise
    except Exception as error:  # zipfile and NumPy raise errors of every kind
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise UserError(
            f"Cannot read {path}: {reason}. Name a file that `impasto encode` wrote."
        ) from error


def _require_small(archive: zipfile.ZipFile, members: set[str]) -> None:
    form, size = np.lib.format, 0
    for member in members:
        with archive.open(member) as file:
            is_old = form.read_magic(file) == (1, 0)
            header = form.read_array_header_1_0 if is_old else form.read_array_header_2_0
            shape, _, dtype = header(file)
        size += abs(math.prod(shape)) * max(4, dtype.itemsize)
        if size > MAX_BYTES or max(shape, default=0) > MAX_IMAGES:
            raise ValueError(f"{member} is {shape}, but {_limits()}")


def _is_inside(name: str) -> bool:
    """Whether this system can write it below a folder. Longer than 255, no system has a name."""
    try:
        os.fsencode(name)
    except UnicodeError:
        return False
    path = PurePath(name)
    is_named = bool(path.name) and "\0" not in name and all(len(p) <= 255 for p in path.parts)
    return is_named and not path.anchor and ".." not in path.parts


def _names(path: Path, arrays: Mapping[str, NDArray[Any]], count: int) -> list[str]:
    if "names" not in arrays:
        return [f"{row:04d}" for row in range(count)]
    if arrays["names"].dtype.kind != "U" or arrays["names"].shape != (count,):
        raise UserError(f"{path} has {count} images, but not as many names. Mend or remove them.")
    names: list[str] = arrays["names"].tolist()
    for name in names:
        if not _is_inside(name):
            raise UserError(
                f"{path} has the name {name[:300]!r}, which is no path inside a folder. "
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
    if sizes.astype(float).prod(1).max() > MAX_PIXELS:
        raise UserError(f"{path} holds an image of over {MAX_PIXELS:,} pixels. Cut its tokens up.")
    return [(height, width) for height, width in sizes.tolist()]
