"""Checks on the folders and files that a command is about to write."""

import os
from pathlib import Path

from impasto.core.errors import UserError, listed

PathLike = str | os.PathLike[str]
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir"}


def output_folder(out: PathLike, overwrite: bool) -> Path:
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
    require_writable(path.parent)
    return path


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
