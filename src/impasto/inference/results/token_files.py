"""Token files: NumPy's .npz, without a pickle. The layout is in docs/methods/tokenizers.md."""

import math
import os
import re
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.notices import warn
from impasto.core.specs import grid_sizes
from impasto.inference.tokenizer import Tokenizer
from impasto.io.reading.headers import MAX_PIXELS
from impasto.storage.atomic import check_version, written_aside

VERSION = 1
MAX_BYTES = 2**32
MAX_IMAGES = 10_000_000
_TOKENS_AT_ONCE = 2**20

_OURS = re.compile(r"(format_version|tokenizer|names|sizes|level_\d+)\.npy")


class Encoded(NamedTuple):
    name: str
    size: tuple[int, int]
    tokens: Sequence[Tensor]
    """(1, h, w) for each level."""


class TokenFile(Sequence[Encoded]):
    """The images of a token file, each read when it is asked for.

    All of the file is checked when it is opened, and only its levels are required.
    The levels are unpacked into a temporary folder, so that memory does not grow with their length.
    """

    def __init__(self, path: Path, tokenizer: Tokenizer) -> None:
        self._grids = tokenizer.levels
        self._folder = Path(tempfile.mkdtemp(prefix="impasto-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        arrays = _arrays(path, self._folder)
        self._count = _count_levels(path, arrays, tokenizer)
        shapes = [arrays[f"level_{n}"].shape for n in range(self._count)]
        if len({shape[:1] for shape in shapes}) > 1 or any(len(shape) != 3 for shape in shapes):
            raise UserError(
                f"The levels of {path} are {shapes}. Give whole numbers (N, h, w), with the same N "
                "on every level."
            )
        rows = max(1, _TOKENS_AT_ONCE // max(1, math.prod(shapes[0][1:])))
        for start in range(0, max(1, shapes[0][0]), rows):
            tokenizer.checked(self._rows(slice(start, start + rows)))
        if "tokenizer" not in arrays:
            warn(f"{path} does not say which tokenizer made it, so that cannot be checked.")
        self.names = _names(path, arrays, shapes[0][0])
        self._sizes = _sizes(path, arrays, shapes[0], tokenizer)

    def _rows(self, rows: slice) -> list[Tensor]:
        """Read some rows of every level. A lasting memory map would count as memory in use."""
        levels = (np.load(self._folder / f"level_{n}.npy", "r") for n in range(self._count))
        return [torch.from_numpy(np.array(level[rows], np.int64)) for level in levels]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, row: Any) -> Any:
        row = range(len(self))[row]
        size = self._sizes[row]
        pairs = zip(self._rows(slice(row, row + 1)), grid_sizes(self._grids, *size), strict=True)
        return Encoded(self.names[row], size, [level[:, :h, :w] for level, (h, w) in pairs])


def write_tokens(path: Path, items: Iterable[Encoded], tokenizer: Tokenizer) -> None:
    """Write a token file. Tokens wait on disk until the largest grid, to pad to, is known."""
    names, sizes, shapes = [], [], []
    longest_name = 0
    largest = np.zeros((len(tokenizer.levels), 2), np.int64)
    with written_aside(path) as aside, ExitStack() as stack:
        spools = [stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for _ in largest]
        for item in items:
            names.append(item.name)
            sizes.append(item.size)
            shapes.append([tuple(grid.shape[1:]) for grid in item.tokens])
            largest = np.maximum(largest, shapes[-1])
            longest_name = max(longest_name, len(item.name))
            bytes_per_image = 4 * (int(largest.prod(1).sum()) + longest_name + 2)
            if len(names) * bytes_per_image > MAX_BYTES - 1024 or len(names) > MAX_IMAGES:
                raise UserError(
                    f"Each padded to the largest, these images would make {path} too large: "
                    f"{_limits()}. Encode fewer at a time, or pass --resize."
                )
            for spool, grid in zip(spools, item.tokens, strict=True):
                spool.write(grid.numpy().astype("<i4").tobytes())
        with aside.open("wb") as file:
            np.savez_compressed(
                file,
                format_version=np.array(VERSION),
                tokenizer=np.array(tokenizer.identity()),
                names=np.array(names),
                sizes=np.array(sizes, np.int32),
            )
        with zipfile.ZipFile(aside, "a", zipfile.ZIP_DEFLATED) as archive:
            for number, (spool, padded) in enumerate(zip(spools, largest.tolist(), strict=True)):
                with archive.open(f"level_{number}.npy", "w", force_zip64=True) as member:
                    _write_level(member, spool, [grids[number] for grids in shapes], padded)


def _write_level(
    member: IO[bytes], spool: IO[bytes], shapes: Sequence[tuple[int, ...]], padded: Sequence[int]
) -> None:
    header = {"descr": "<i4", "fortran_order": False, "shape": (len(shapes), *padded)}
    np.lib.format.write_array_header_1_0(member, header)
    spool.seek(0)
    for rows, columns in shapes:
        grid = np.frombuffer(spool.read(4 * rows * columns), "<i4").reshape(rows, columns)
        member.write(np.pad(grid, ((0, padded[0] - rows), (0, padded[1] - columns))).tobytes())


def _count_levels(path: Path, arrays: Mapping[str, NDArray[Any]], tokenizer: Tokenizer) -> int:
    """Check that the levels are whole numbers from this tokenizer, with none missing."""
    if "level_0" not in arrays:
        raise UserError(f"{path} has no array level_0. Name a file that `impasto encode` wrote.")
    if "tokenizer" in arrays and arrays["tokenizer"].tolist() != tokenizer.identity():
        raise UserError(
            f"{path} was made by another tokenizer, or by this run at another step, so its codes "
            "mean nothing to this one. Name that model (RUN/best is not RUN), or encode again."
        )
    count = 0
    while f"level_{count}" in arrays:
        level = arrays[f"level_{count}"]
        if level.dtype.kind not in "iu":
            raise UserError(f"{path} holds level_{count} as {level.dtype}. Give integers.")
        count += 1
    if sum(name.startswith("level_") for name in arrays) > count:
        raise UserError(f"{path} has no level_{count}, but a later one. Number them from 0.")
    return count


def _limits() -> str:
    return f"a token file holds up to {MAX_IMAGES:,} images and {MAX_BYTES / 2**30:g} GiB unpacked"


def _arrays(path: Path, scratch: Path) -> dict[str, NDArray[Any]]:
    """Open the arrays, after checking the version and then the sizes in their headers."""

    def read(member: str) -> NDArray[Any]:
        if member.startswith("level_"):
            return np.load(archive.extract(member, scratch), "r", allow_pickle=False)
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
    """Refuse arrays whose headers, or whose entries in the archive, promise too much."""
    size = 0
    for member in members:
        with archive.open(member) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(file)
        declared = abs(math.prod(shape)) * max(4, dtype.itemsize)
        size += max(declared, archive.getinfo(member).file_size)
        if size > MAX_BYTES or max(shape, default=0) > MAX_IMAGES:
            raise ValueError(f"{member} is {shape}, but {_limits()}")


def _is_inside(name: str) -> bool:
    """Whether a file of this name can be written below a folder, and stays there."""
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
    path: Path, arrays: Mapping[str, NDArray[Any]], shape: Sequence[int], tokenizer: Tokenizer
) -> list[tuple[int, int]]:
    height, width = (side * tokenizer.levels[0].stride for side in shape[1:])
    sizes = arrays.get("sizes", np.tile([height, width], (shape[0], 1)))
    is_table = sizes.dtype.kind in "iu" and sizes.shape == (shape[0], 2)
    if not (is_table and (sizes > 0).all() and (sizes <= [height, width]).all()):
        raise UserError(f"The sizes in {path} do not fit its tokens. Mend or remove that array.")
    if sizes.astype(float).prod(1).max() > MAX_PIXELS:
        raise UserError(f"{path} holds an image of over {MAX_PIXELS:,} pixels. Cut its tokens up.")
    return [(height, width) for height, width in sizes.tolist()]
