"""The record of which captions a model wrote: a hidden file in each folder that has some."""

import json
import os
from pathlib import Path

from impasto.storage.atomic import cannot_write, check_version

RECORD = ".impasto-captions.jsonl"
VERSION = 1


def model_captions(folder: Path) -> dict[str, str]:
    """What a model wrote for the pictures of one folder, by their file names.

    A caption counts as model-written only while it is still this text, so an edit in any program
    makes it the user's own.
    """
    path = folder / RECORD
    if not os.path.isfile(path):
        return {}
    captions = {}
    for line in path.read_bytes().splitlines():
        try:
            entry = json.loads(line)
            version = entry["version"]
        except (ValueError, KeyError, TypeError):  # a crash may have cut a line off
            continue
        check_version(path, version, VERSION)
        captions[str(entry.get("picture"))] = entry.get("caption")
    return {name: caption for name, caption in captions.items() if isinstance(caption, str)}


def record_model_caption(picture: Path, caption: str, model: str) -> None:
    _append(picture, {"caption": caption, "model": model})


def record_correction(picture: Path) -> None:
    """Mark a picture's caption as the user's, even if they have kept the model's words."""
    if picture.name in model_captions(picture.parent):
        _append(picture, {"caption": None})


def _append(picture: Path, fields: dict[str, str | None]) -> None:
    path = picture.with_name(RECORD)
    line = json.dumps({"version": VERSION, "picture": picture.name, **fields})
    try:
        with path.open("a", encoding="ascii") as file:
            file.write(f"\n{line}")  # the break comes first, to end a line that was cut off
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise cannot_write(path, error) from error
