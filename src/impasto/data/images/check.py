"""`check`: what a dataset holds, and how it will be read."""

import os
from collections import Counter
from typing import Any

from impasto.core.errors import UserError
from impasto.core.settings import validate
from impasto.data.file_table import FileTable
from impasto.data.images.captions import FewCaptions, captions_in
from impasto.data.layout import (
    File,
    Listing,
    Skipped,
    list_images,
    unlabelled,
    with_validation,
)
from impasto.data.midi import kind, scores
from impasto.data.midi.settings import MidiSettings
from impasto.data.midi.song_files import is_song
from impasto.data.pairs.batches import looks_like_pairs
from impasto.data.pairs.layout import Sides, find_sides, shared_names
from impasto.data.pixels import files
from impasto.data.pixels.decoding import SUFFIXES
from impasto.data.pixels.settings import DataSettings
from impasto.data.pixels.survey import Survey, read_each, require_training_images, survey
from impasto.data.sources import open_source
from impasto.data.text.captions import Captions
from impasto.runs.sizing import SMALLEST_DEFAULT_SIDE


def check(
    *data: str | os.PathLike[str],
    column: str | None = None,
    metre: str | None = None,
    bars: int | None = None,
) -> dict[str, Any]:
    """Read every file of some folders, zip files or shards as training would; write nothing.

    Among the keys: `usable`, a count, and `skipped`, each with a `path` and a `reason`.
    `column` is that of the captions, as `text.column` is in training; `metre` and `bars` are
    likewise `data.metre` and `data.bars`. The data is taken for music if it has more songs than
    images.
    """
    roots = [os.fspath(root) for root in data]
    given = {
        key: value for key, value in {"metre": metre, "bars": bars}.items() if value is not None
    }
    if _holds_music(roots):
        if column is not None:
            raise UserError("--column is for captions, and this data is music. Leave it out.")
        return kind.check(roots, validate(MidiSettings, given))
    listing: Listing = files.list_roots(roots)
    if given:
        raise UserError("--metre and --bars are for MIDI, and this data is images. Leave them out.")
    settings, notes = DataSettings(), []
    try:
        captions = captions_in(listing, "auto", column)
    except FewCaptions as error:  # a tokenizer, say, would train on all of the images
        captions, notes = None, [str(error)]
    found = survey(listing, listing.files)
    form = files.choose_format(found, settings, SMALLEST_DEFAULT_SIDE)
    usable, skipped = [], [*listing.skipped, *found.skipped]
    for file, result in read_each(listing, list(found.headers), form.decode, "Decoding"):
        if isinstance(result, Skipped):
            skipped.append(result)
        else:
            usable.append(file)
    require_training_images(listing, usable, skipped)

    table = FileTable.of(usable)
    classes = table.classes
    labels = Counter(file.label for file in usable if file.split == "train")
    splits = Counter(table.with_validation(settings.holdout).tolist())
    sizes = sorted((found.headers[file][:2] for file in usable), key=lambda s: s[0] * s[1])
    modes = dict(Counter(found.headers[file].mode for file in usable).most_common())
    domains, sides = _domains(listing, {listing.path(file) for file in usable}, found)
    if sides is not None and sides.layout == "matched":
        skipped += [Skipped(path, f"{why}, so pix2pix skips it") for path, why in sides.lonely()]
    if domains and sides is not None and sides.has_split_names:
        classes = ()
        splits = Counter(
            file.split
            for side in (sides.a, sides.b)
            for file in with_validation(unlabelled(side.files), settings.holdout)
        )
    return {
        "usable": len(usable),
        "splits": {"train": splits["train"], "validation": splits["val"], "unused": splits["test"]},
        "classes": {name: labels[name] for name in classes},
        "sizes": {"smallest": list(sizes[0]), "largest": list(sizes[-1])},
        "modes": modes,
        "read_as": {
            "height": form.height,
            "width": form.width,
            "channels": form.channels,
            "bits": 8 * form.dtype.itemsize,
        },
        "captions": None if captions is None else _summary(captions, usable),
        "domains": domains,
        "notes": [*files.notes(table, modes, form), *notes],
        "other_files": len(listing.others),
        "skipped": [entry._asdict() for entry in sorted(skipped)],
    }


def _holds_music(roots: list[str]) -> bool:
    """Each piece that impasto writes has a picture beside it, and its folder one more."""
    names = [entry.name.lower() for root in roots for entry in open_source(root).entries()]
    pictures = sum(name.endswith(SUFFIXES) and not name.endswith("grid.png") for name in names)
    has_midi = any(name.endswith(scores.SUFFIXES) for name in names)
    return sum(map(is_song, names)) >= max(1, pictures) and (has_midi or not pictures)


def _domains(
    listing: Listing, usable: set[str], found: Survey
) -> tuple[dict[str, Any] | None, Sides | None]:
    """How a recipe that translates would read the files, if they are laid out for one."""
    whole = list_images(listing.sources, splits=False, quiet=True)
    whole.files = [file for file in whole.files if whole.path(file) in usable]
    sides = find_sides(whole, "auto")
    is_halved = sides.layout == "side_by_side"
    # Any two folders could be A and B, which says nothing unless they are called so.
    if not (looks_like_pairs(found) if is_halved else sides.is_named):
        return None, None
    a, b = (dict(Counter(file.split for file in side.files)) for side in (sides.a, sides.b))
    pairs = 0 if sides.layout == "unpaired" else len(shared_names(sides.a.files, sides.b.files))
    return {"layout": sides.layout, "a": a, "b": b, "pairs": pairs}, sides


def _summary(captions: Captions, usable: list[File]) -> dict[str, Any]:
    texts = captions.names_of_vectors() | captions.texts
    return {
        "count": sum(len(texts[file.id]) for file in usable),
        "found_in": captions.found_in,
        "precomputed": bool(captions.vectors),
        "examples": {file.key: texts[file.id] for file in usable[:5]},
    }
