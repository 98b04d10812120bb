"""`check`: what a dataset holds, and how it will be read."""

import os
from collections import Counter
from typing import Any

from impasto.data import files
from impasto.data.captions import Captions
from impasto.data.layout import File, Listing, Skipped, classes_of, with_validation
from impasto.data.settings import DataSettings
from impasto.data.survey import read_each, require_training_images, survey
from impasto.runs.captioning import FewCaptions, captions_in
from impasto.runs.sizing import SMALLEST_DEFAULT_SIDE


def check(*data: str | os.PathLike[str], column: str | None = None) -> dict[str, Any]:
    """Read every file of some folders or zip files as training would, and write nothing.

    Among the keys: `usable`, a count, and `skipped`, each with a `path` and a `reason`.
    `column` is that of the captions, as `text.column` is in training.
    """
    listing: Listing = files.list_roots([os.fspath(root) for root in data])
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

    classes = classes_of(usable)
    labels = Counter(file.label for file in usable if file.split == "train")
    splits = Counter(file.split for file in with_validation(usable, settings.holdout))
    sizes = sorted((found.headers[file][:2] for file in usable), key=lambda s: s[0] * s[1])
    modes = dict(Counter(found.headers[file].mode for file in usable).most_common())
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
        "notes": [*files.notes(usable, modes, form), *notes],
        "other_files": len(listing.others),
        "skipped": [entry._asdict() for entry in sorted(skipped)],
    }


def _summary(captions: Captions, usable: list[File]) -> dict[str, Any]:
    texts = captions.names_of_vectors() | captions.texts
    return {
        "count": sum(len(texts[file.id]) for file in usable),
        "found_in": captions.found_in,
        "precomputed": bool(captions.vectors),
        "examples": {file.key: texts[file.id] for file in usable[:5]},
    }
