"""What a command was asked for, as hashes: two requests that are equal give the same files."""

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from impasto.core.model import Model
from impasto.core.options import flag
from impasto.data.sources import Folder
from impasto.storage.atomic import digest
from impasto.storage.jobs import Job, hash_of_file, job_in
from impasto.storage.outputs import PathLike, require_outside_models


def job_for(
    command: str,
    model: Model,
    options: Mapping[str, Any],
    *,
    out: PathLike,
    overwrite: bool,
    input: Path | None = None,
    file_options: Collection[str] = (),
) -> AbstractContextManager[Job]:
    """Begin or take up a command's job. `file_options` are those whose values may be paths.

    The files of `input` are no part of the request: each is checked as its turn comes.
    """
    folder = Path(out).expanduser()
    require_outside_models(folder)
    request = {"the command": _hash_of(command), "the model": _hash_of(model)}
    if input is not None:
        request["the input"] = _hash_of(str(input.resolve()))
    inputs: set[Path] = set()
    for name, value in options.items():
        files = files_in(value) if name in file_options else []
        inputs.update(files)
        request[flag(name)] = _hash_of([value, *map(hash_of_file, files)])
    if model.prompts and model.prompts.spec.encoder is None and options.get("prompt") is not None:
        # Such a model accepts any text encoder of the right width.
        request["the text encoder"] = _hash_of(model.prompts(options["prompt"])["sentence"])
    return job_in(folder, request, overwrite=overwrite, inputs=inputs)


def files_in(value: Any) -> list[Path]:
    """The readable files that an option names, as itself, as a folder, or in a list."""
    if isinstance(value, list | tuple):
        return [file for item in value for file in files_in(item)]
    if not isinstance(value, str | os.PathLike):
        return []
    path = Path(value).expanduser()
    paths = [path]
    if os.path.isdir(path):
        paths = [path / entry.name for entry in sorted(Folder(path).entries())]
    return [path.resolve() for path in paths if os.path.isfile(path) and os.access(path, os.R_OK)]


def _hash_of(value: Any) -> str:
    hashed = hashlib.sha256()
    for piece in _bytes_of(value):
        hashed.update(piece + b"\0")
    return hashed.hexdigest()[:24]


def _bytes_of(value: Any) -> Iterator[bytes]:
    if isinstance(value, Model):
        settings = [value.config.model_dump(mode="json"), value.spec.model_dump(mode="json")]
        yield digest(value.state_dict(), {type(value).__name__: settings}).encode()
    elif isinstance(value, Tensor):
        yield digest({"": value.detach()}, {}).encode()
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape}".encode() + value.tobytes()
    elif isinstance(value, Image.Image):
        yield f"{value.mode} {value.size} {value.getpalette()}".encode() + value.tobytes()
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _bytes_of(item)
    elif isinstance(value, str | os.PathLike):
        yield ascii(os.fspath(value)).encode()
    else:
        yield ascii(value).encode()
