"""Lists a dataset's images with their captions. For large data, both are cached."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from impasto.core.errors import ImpastoError, UserError, listed
from impasto.data.file_table import FileTable
from impasto.data.images.repeats import Repeated, RepeatMode, repeats_in
from impasto.data.layout.datasets import list_dataset
from impasto.data.layout.images import list_every_image
from impasto.data.layout.settings import AUTOMATIC, LAYOUT_KEYS, CaptionLines, LayoutSettings
from impasto.data.listing import IN_A_NOTE, Listing, Skipped
from impasto.data.pixels.cache import cache_key
from impasto.data.shards.source import open_roots
from impasto.data.sources import fingerprint_of
from impasto.data.text.caption_files import find_captions
from impasto.data.text.captions import Captions
from impasto.data.text.reader import UnclearCaptions
from impasto.storage.atomic import read_json, write_text
from impasto.storage.cache import cache_folder, lock_for, mark_used

VERSION = 5
_FEWEST_FILES = 5000  # fewer are listed again within a second


def captions_in(
    listing: Listing,
    condition: str,
    column: str | None,
    lines: CaptionLines = "auto",
    repeats: Mapping[str, Repeated] | None = None,
) -> Captions | None:
    """The captions, if they are to be used. Images without one then join `listing.skipped`.

    `repeats` give the captions of the images that no file describes.
    """
    if condition not in ("auto", "text"):
        return None
    captions = find_captions(listing, column, lines) if listing.others or column else None
    if repeats:
        captions = _with_folder_names(captions or Captions(), repeats)
    if captions is None:
        if condition == "text":
            raise UserError(
                "condition=text, but the data has no captions. Add a metadata.jsonl or "
                "metadata.csv with the columns file_name and text, or a .txt beside each image."
            )
        return None
    guides = captions.uncaptioned_guides()
    training = [file for file in listing.files if file.split == "train" and file.id not in guides]
    uncaptioned = [file.name for file in training if file.id not in captions]
    if len(uncaptioned) == len(training) or (
        condition == "auto" and len(uncaptioned) > len(training) / 2
    ):
        lost = f" ({': '.join(captions.skipped[0])})" if captions.skipped else ""
        on_the_rest = ""
        if len(uncaptioned) < len(training):
            on_the_rest = "condition=text to train on the rest, or "
        raise UnclearCaptions(
            f"There are captions in {listed(captions.found_in, 3)}, but {len(uncaptioned):,} of "
            f"{len(training):,} training images have none: {listed(uncaptioned, 3)}{lost}. Add "
            f"theirs; or set {on_the_rest}condition=class or none to do without."
        )
    for file in listing.files:
        if file.id not in captions:
            reason = IN_A_NOTE if file.id in guides else "has no caption"
            listing.skipped.append(Skipped(listing.path(file), reason))
    listing.skipped += dict.fromkeys(captions.skipped)
    listing.files = [file for file in listing.files if file.id in captions]
    return captions


def _with_folder_names(captions: Captions, repeats: Mapping[str, Repeated]) -> Captions | None:
    uncaptioned = {
        image: caption for image, (_, caption) in repeats.items() if image not in captions
    }
    if any(uncaptioned.values()):
        captions.found_in.append("the names of the folders")
    for image, caption in uncaptioned.items():
        captions.add(image, filter(None, [caption]))
    return captions if captions.found_in else None


def find_again(roots: Sequence[str | Path]) -> Listing:
    """The images among which a run looks for the ones that it began with."""
    return list_every_image(open_roots(roots))


def scan(
    roots: Sequence[str | Path],
    condition: str,
    column: str | None,
    layout: LayoutSettings = AUTOMATIC,
    repeats: RepeatMode = False,
) -> tuple[Listing, Captions | None]:
    """List the images, with their captions if `condition` asks for them, or load both."""
    request = (condition, column, repeats) if condition in ("auto", "text") else None
    choices = layout.model_dump(include=LAYOUT_KEYS)
    sources = open_roots(roots)
    fingerprint = fingerprint_of(sources)
    paths = [str(source.path) for source in sources]
    key = cache_key([], "scan", VERSION, paths, fingerprint, request, choices)
    path = cache_folder() / f"{key}.scan"
    with suppress(ImpastoError, KeyError, TypeError, ValueError):  # then it is made again
        kept = read_json(path)
        captions = kept["captions"] and Captions(**kept["captions"])
        listing = Listing(
            sources,
            FileTable.from_json(kept["files"]),
            [Skipped(*row) for row in kept["skipped"]],
            fingerprint=fingerprint,
            notes=kept["notes"],
            label_faults=kept["label_faults"],
        )
        mark_used(path)
        return listing, captions

    listing = list_dataset(sources, layout, with_captions=request is not None)
    folder_repeats = repeats_in(listing, repeats)
    captions = captions_in(listing, condition, column, layout.caption_lines, folder_repeats)
    listing.files = FileTable.of(listing.files)
    listing.fingerprint = fingerprint
    if len(listing.files) >= _FEWEST_FILES and not (captions and captions.vectors):
        kept = {
            "files": listing.files.to_json(),
            "skipped": listing.skipped,
            "captions": captions and {"texts": captions.texts, "found_in": captions.found_in},
            "notes": listing.notes,
            "label_faults": listing.label_faults,
        }
        with suppress(ImpastoError), lock_for(key):  # it saves only time
            write_text(path, json.dumps(kept))
    return listing, captions
