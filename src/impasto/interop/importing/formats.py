"""Finding the checkpoint file that a user means, and the importer that can read it.

No result depends on the order in which families declare their importers.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from impasto.core import catalog
from impasto.core.errors import UserError, listed
from impasto.interop.importing.checkpoint import Checkpoint, Converted
from impasto.interop.importing.state_dicts import Mismatch, StateDict
from impasto.storage.model_hub import hub_name

TRAINING_ONLY = (
    "a network that only training needs, such as a discriminator. Name the generator's file; "
    "this one is then found beside it."
)
"""A reason for `Format.refused` that several projects share."""
_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors")


@dataclass(frozen=True)
class Format:
    """One project's checkpoints. Each module in `Family.importers` has one, named `FORMAT`."""

    project: str
    files: tuple[str, ...]
    """Globs for its checkpoints in a run's folder, the most wanted first."""
    recognises: Callable[[Checkpoint], bool]
    convert: Callable[[Checkpoint], Converted]
    refused: Mapping[str, str] = field(default_factory=dict)
    """Related files that users will try, and what to say of each. A pattern is matched to the
    names of tensors and networks, and to the file's own name after a slash."""
    fetch: Callable[[str, str | None], Path] | None = None
    """Download a checkpoint by its name and revision on the hub."""


def formats() -> list[Format]:
    declared = (f.resolve(module).FORMAT for f in catalog.families() for module in f.importers)
    return sorted(declared, key=lambda format: format.project.casefold())


def supported() -> str:
    return f"Supported: {'; '.join(format.project for format in formats())}."


@contextmanager
def explaining(path: object, format: Format) -> Iterator[None]:
    """Turn a `Mismatch` into a whole message."""
    try:
        yield
    except Mismatch as error:
        raise UserError(
            f"{path} looks like a checkpoint of {format.project}, but {error}. {supported()}"
        ) from error


def on_the_hub(name: str) -> tuple[str, str | None] | None:
    """The repository and any revision that a name stands for. None for a path."""
    return None if Path(name).suffix in _SUFFIXES else hub_name(name)


def fetch(name: str, revision: str | None) -> Path:
    """Download a checkpoint from the hub, in whichever format can take it."""
    failures = []
    for format in formats():
        if format.fetch:
            try:
                return format.fetch(name, revision)
            except Mismatch as error:
                failures.append(f"looks like a checkpoint of {format.project}, but {error}")
    raise UserError(f"{name} {'; it '.join(failures) or 'does not exist'}. {supported()}")


def locate(path: Path) -> Path:
    """The file itself; or in a run's folder, the best checkpoint, and of several the last."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Name a file, a folder, or OWNER/NAME on the hub.")
    if not path.is_dir():
        return path
    preferred = (_preferred(path, format) for format in formats())
    checkpoints = sorted({file for file in preferred if file})
    if len(checkpoints) > 1:
        names = listed([str(file.relative_to(path)) for file in checkpoints])
        raise UserError(f"{path} holds checkpoints of several projects: {names}. Name one.")
    if checkpoints:
        return checkpoints[0]
    if any((folder / "model.safetensors").is_file() for folder in (path, path / "model")):
        raise UserError(
            f"{path} holds a model.safetensors. If impasto wrote it, every command takes it as it "
            f"is. {supported()}"
        )
    held = sorted(file.name for file in path.iterdir())
    files = [name for name in held if name.endswith(_SUFFIXES)]
    if len(files) == 1:
        return path / files[0]
    raise UserError(
        f"{path} holds {listed(held, 6) or 'nothing'}, and no checkpoint by a known name. Name "
        f"the file itself. {supported()}"
    )


def _preferred(folder: Path, format: Format) -> Path | None:
    """Of the files that the format wants most, the one with the highest number in its name."""
    for pattern in format.files:
        files = [file for file in folder.glob(pattern) if file.is_file()]
        if files:
            return max(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), file.name))
    return None


def detect(checkpoint: Checkpoint) -> Format:
    """The one format that recognises the file."""
    path = checkpoint.path
    known = formats()
    matching = [format for format in known if format.recognises(checkpoint)]
    if len(matching) > 1:
        projects = " and of ".join(format.project for format in matching)
        raise UserError(f"{path} holds networks of {projects}. Save each in a file of its own.")
    if matching:
        return matching[0]
    names = list(checkpoint.weights) or list(map(str, checkpoint.content))
    inner = [name for entry in checkpoint.content.values() for name in StateDict.of(entry)]
    for pattern, what in (refusal for format in known for refusal in format.refused.items()):
        if any(re.match(pattern, name) for name in (*names, *inner, f"/{path.name}")):
            raise UserError(f"{path} looks like {what}\n{supported()}")
    kind = "tensors" if checkpoint.weights else "entries"
    held = f"the {kind} {listed([name[:80] for name in names], 5)}" if names else "no named tensors"
    raise UserError(f"{path} is of no known format: it holds {held}. {supported()}")
