"""`caption`: a model writes the captions that a folder's pictures lack, and the user mends them."""

import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from impasto.core.devices import choose_device
from impasto.core.errors import UserError, listed
from impasto.core.notices import notice, warn
from impasto.core.options import without_none
from impasto.core.settings import validate
from impasto.core.text import tidy
from impasto.data.layout.settings import LayoutSettings
from impasto.data.listing import IN_A_NOTE
from impasto.data.pixels.inputs import Picture
from impasto.data.sources import Source
from impasto.data.text.caption_folder import (
    CaptionFolder,
    PictureCaption,
    add_model_caption,
    correct_caption,
    has_letters,
)
from impasto.io.reading.headers import Unreadable
from impasto.nn.captioner import DEFAULT_CAPTIONER, Captioner
from impasto.storage.outputs import PathLike, require_writable

_CLASS = "{class}"
_LARGEST_SIDE = 1024
_KOHYA_FOLDER = re.compile(r"[1-9][0-9]{0,2}_(.+)", re.S)


def caption(
    data: PathLike,
    *,
    trigger: str | None = None,
    instruction: str | None = None,
    model: str | None = None,
    device: str = "auto",
    **reading: Any,
) -> list[Path]:
    """Write a .txt caption beside each picture of a folder that has none. Gives the new files.

    No caption is ever replaced, so the same call goes on after an interruption. `trigger` begins
    each caption, and `{class}` in it stands for the picture's class. `instruction` is what the
    `model` is asked, in place of one sentence on the subject and its looks. `reading` takes
    `column`, `include`, `masks` and `splits`, as `check` does.
    """
    if instruction is not None and not instruction.strip():
        raise UserError("The instruction is empty. Say what to describe, or leave it out.")
    chosen_device = choose_device(device)
    folder = _open(data, reading)
    for skipped in folder.listing.skipped:
        if skipped.reason != IN_A_NOTE:
            warn(f"skipping {skipped.path}: {skipped.reason}")
    for note in folder.listing.notes:
        notice(note)
    pictures = folder.pictures()
    wanted = _writable([picture for picture in pictures if picture.caption is None])
    if not wanted:
        notice(f"All {len(pictures):,} pictures have captions already. Nothing was written.")
        return []
    prefixes = {picture.name: _prefix(picture, tidy(trigger or ""), folder) for picture in wanted}
    captioner = Captioner(model or DEFAULT_CAPTIONER, chosen_device)
    notice(f"Captioning {len(wanted):,} of {len(pictures):,} pictures with {captioner.name}.")

    written = []
    at_once = 4 if chosen_device.type == "cpu" else 16
    began = time.monotonic()
    for start in range(0, len(wanted), at_once):
        images = _read(wanted[start : start + at_once], folder.listing.sources[0])
        answers = captioner(list(images.values()), instruction) if images else []
        for picture, answer in zip(images, answers, strict=True):
            text = ", ".join([*prefixes[picture.name], answer])
            if not answer or not has_letters(text):
                warn(f"skipping {picture.path}: the model's answer has no words: {answer!r}")
            elif picture.sidecar and add_model_caption(picture, text, captioner.name):
                written.append(picture.sidecar)
                notice(f"  {picture.name}: {text}")
        done = min(start + at_once, len(wanted))
        if done < len(wanted):
            minutes_left = (time.monotonic() - began) / done * (len(wanted) - done) / 60
            notice(f"{done:,} of {len(wanted):,} pictures, {minutes_left:,.1f} minutes left.")
    _conclude(written, pictures)
    return written


def list_captions(data: PathLike, **reading: Any) -> list[PictureCaption]:
    """Each picture of a folder, with its `caption` and whether that `is_model_written`."""
    return _open(data, reading).pictures()


def save_caption(data: PathLike, name: str, text: str, **reading: Any) -> None:
    """Make `text` the caption of the picture that `list_captions` calls `name`.

    From then on it counts as the user's, even if it is what the model wrote.
    """
    for picture in list_captions(data, **reading):
        if picture.name == name:
            return correct_caption(picture, text)
    raise UserError(f"{data} has no picture {name}. Give its path within that folder.")


def _open(data: PathLike, reading: dict[str, Any]) -> CaptionFolder:
    choices = without_none(reading)
    if unknown := choices.keys() - {"column", "include", "masks", "splits"}:
        raise UserError(f"There is no option {min(unknown)} for captions. Leave it out.")
    column = choices.pop("column", None)
    try:
        return CaptionFolder(Path(data).expanduser(), validate(LayoutSettings, choices), column)
    except UserError as error:
        raise UserError(str(error).replace("for `check`", "for `caption`")) from error


def _writable(pictures: Sequence[PictureCaption]) -> list[PictureCaption]:
    """The pictures that can have a sidecar. A read-only folder is refused before any work."""
    writable = [picture for picture in pictures if picture.sidecar]
    if unfit := [picture.name for picture in pictures if not picture.sidecar]:
        problem = (
            f"No caption file can be written for {listed(unfit, 3)}. Each needs to be a file of "
            "its own, outside any shard or array, with a name whose .txt is free."
        )
        if not writable:
            raise UserError(problem)
        warn(problem)
    for parent in {picture.path.parent for picture in writable}:
        require_writable(parent)
    return writable


def _prefix(picture: PictureCaption, trigger: str, folder: CaptionFolder) -> list[str]:
    """The phrases that begin a caption.

    A folder named as kohya's are, such as `10_zorb teapot`, captions the pictures that have no
    other caption. Its words are kept, as a sidecar would hide them.
    """
    if _CLASS in trigger:
        if picture.label is None:
            raise UserError(
                f"The trigger has {_CLASS}, but {picture.name} has no class. Put every picture "
                "in a folder named after its class, or leave that out."
            )
        trigger = trigger.replace(_CLASS, tidy(picture.label.replace("_", " ")))
    names = [*picture.name.split("/")[:-1], folder.path.name]
    words = next((tidy(match[1]) for match in map(_KOHYA_FOLDER.fullmatch, names) if match), "")
    if words.startswith(f"{trigger} "):
        return [words]
    return [phrase for phrase in dict.fromkeys([trigger, words]) if phrase]


def _read(pictures: Sequence[PictureCaption], source: Source) -> dict[PictureCaption, Image.Image]:
    images = {}
    for picture in pictures:
        try:
            images[picture] = _as_seen(Picture.read(source, picture.name))
        except Unreadable as error:
            warn(f"skipping {picture.path}: {error}")
    return images


def _as_seen(picture: Picture) -> Image.Image:
    """A picture in 8-bit RGB. One of 16 bits is stretched, as it may use only dark levels."""
    scale = min(1, _LARGEST_SIDE / max(picture.size))
    size = tuple(max(1, round(side * scale)) for side in picture.size)
    pixels = picture.pixels(channels=3, size=size, fit="stretch", deep=picture.header.deep)
    if not picture.header.deep:
        return Image.fromarray(pixels)
    low, high = np.percentile(pixels, [0.1, 99.9])
    stretched = np.interp(pixels, [low, max(high, low + 1)], [0, 255])
    return Image.fromarray(stretched.round().astype(np.uint8))


def _conclude(written: Sequence[Path], pictures: Sequence[PictureCaption]) -> None:
    if not written:
        notice("No caption was written.")
        return
    notice(
        f"Wrote {len(written):,} captions, as .txt files beside their pictures. They are "
        "model-written, and some will be wrong: read and correct them before you train."
    )
    if len({picture.label for picture in pictures} - {None}) > 1:
        notice("Training now reads the captions. For the classes instead, set condition=class.")
