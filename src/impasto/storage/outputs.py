"""Checks on the folders and files that a command is about to write."""

import os
from collections.abc import Iterable, Set
from pathlib import Path

from impasto.core.errors import UserError, listed
from impasto.core.notices import quoted

PathLike = str | os.PathLike[str]
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir"}
_MODEL_SIGNS = {"config.json", "model.safetensors"}, {"model_index.json"}
_RUN_SIGNS = {"config.yaml", "data.json"}, {"stages.json"}
_FOLDERS_OF_A_RUN = "checkpoints", "previews", "evaluation", "code"
_RESULT_SUFFIXES = ".png", ".tif", ".npy"


def output_folder(out: PathLike, overwrite: bool) -> Path:
    """Check a folder for results. Unless it may be overwritten, it must be new or empty."""
    folder = Path(out).expanduser()
    if overwrite:
        require_writable(folder)
    else:
        require_free(folder, "Choose a new --out, or pass --overwrite to replace files in it.")
    return folder


def output_file(out: PathLike, overwrite: bool, *examples: str) -> Path:
    """Check a file's path. It must end as one of the `examples` does."""
    path = Path(out).expanduser()
    if path.is_dir() or path.suffix.lower() not in (Path(name).suffix for name in examples):
        raise UserError(f"Cannot write {path}. Give --out a name like {' or '.join(examples)}.")
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists. Choose a new --out, or pass --overwrite to replace it.")
    owner = _owner_of(path.parent) if path.exists() else None
    if owner and not _holds(path.parent, _RUN_SIGNS):
        raise UserError(f"{path} belongs to the run or model in {owner}. Choose another --out.")
    require_writable(path.parent)
    return path


def require_outside_models(folder: Path) -> None:
    """Refuse a folder in which results could replace the files of a run or a model."""
    if owner := _owner_of(folder):
        raise UserError(
            f"{folder} holds the files of a run or a model. "
            f"Give the results a folder of their own, such as --out {quoted(owner / 'results')}"
        )


def _owner_of(folder: Path) -> Path | None:
    """The run or the model whose own files lie in `folder`."""
    if _holds(folder, _RUN_SIGNS) or _holds(folder, _MODEL_SIGNS):
        return folder.parent if _holds(folder.parent, _RUN_SIGNS) else folder
    real = folder.resolve()
    for place in (real, *real.parents):
        if place.name in _FOLDERS_OF_A_RUN and _holds(place.parent, _RUN_SIGNS):
            return place.parent
    return None


def _holds(folder: Path, signs: Iterable[Set[str]]) -> bool:
    return any(all(os.path.isfile(folder / name) for name in names) for names in signs)


def require_spared(inputs: Set[Path], targets: Iterable[Path]) -> None:
    """Refuse targets that would replace one of `inputs`, which are resolved paths.

    A picture's suffix follows its format, so a target that ends in .png stands for each of those.
    """
    if not inputs:
        return
    statuses = map(os.stat, filter(os.path.isfile, inputs))
    identities = {(status.st_dev, status.st_ino) for status in statuses}
    for target in targets:
        suffixes = _RESULT_SUFFIXES if target.suffix == ".png" else [target.suffix]
        for path in filter(os.path.isfile, map(target.with_suffix, suffixes)):
            status = path.stat()
            if (status.st_dev, status.st_ino) in identities:
                raise UserError(f"A result would replace the input {path}. Choose another --out.")


def require_free(folder: Path, way_out: str) -> None:
    """Refuse a folder that holds anything, or that could not be made."""
    if folder.is_dir():
        try:
            held = sorted(path.name for path in folder.iterdir() if not is_litter(path.name))
        except OSError as error:
            raise UserError(f"Cannot open {folder}: {error.strerror}. Choose another.") from error
        if held:
            raise UserError(f"{folder} already holds {listed(held, 4)}. {way_out}")
    require_writable(folder)


def require_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UserError(f"{nearest} is a file, so {folder} cannot be a folder. Choose another.")
    if not os.access(nearest, os.W_OK):
        raise UserError(f"{nearest} is read-only. Choose another folder, or mend its permissions.")


def is_litter(name: str) -> bool:
    """Hidden files, and what file managers leave behind."""
    return name.startswith(".") or name.lower() in _LITTER
