"""What a command was asked for, as hashes: two requests that are equal give the same files."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from impasto.core.model import Model
from impasto.core.options import flag
from impasto.data.sources import Folder
from impasto.inference.results.jobs import ResultJob, hash_of_file, job_in
from impasto.storage.atomic import digest
from impasto.storage.outputs import PathLike, require_outside_models


def open_job(
    command: str,
    model: Model,
    options: Mapping[str, Any],
    files: Mapping[str, Sequence[Path]],
    inputs: Sequence[Path],
    *,
    out: PathLike,
    overwrite: bool,
) -> AbstractContextManager[ResultJob]:
    """Begin or take up a command's job.

    Args:
        files: By option, the files that it names. Their content is part of the request.
        inputs: The files or folders that the command goes through. Only their paths are part of
            the request: the content of each file is checked as its turn comes.
    """
    folder = Path(out).expanduser()
    require_outside_models(folder)
    request = {
        "the command": _hash_of(command),
        "the model": _hash_of(model),
        "the input": _hash_of([path.resolve() for path in inputs]),
    }
    for name in {**options, **files}:
        contents = [hash_of_file(file) for file in files.get(name, ())]
        request[flag(name)] = _hash_of([options.get(name), contents])
    if model.prompts and model.prompts.spec.encoder is None and options.get("prompt") is not None:
        # Such a model accepts any text encoder of the right width.
        request["the text encoder"] = _hash_of(model.prompts(options["prompt"])["sentence"])
    protected = {file for named in files.values() for file in named}
    return job_in(folder, request, overwrite=overwrite, inputs=protected)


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
