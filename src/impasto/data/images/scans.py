"""Lists a dataset's images with their captions. For large data, both are cached."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from impasto.core.errors import ImpastoError, UserError, listed
from impasto.data.file_table import FileTable
from impasto.data.layout import IN_A_NOTE, Listing, Skipped, list_images
from impasto.data.pixels.cache import cache_key
from impasto.data.shards.source import open_roots
from impasto.data.sources import fingerprint_of
from impasto.data.text.caption_files import find_captions
from impasto.data.text.captions import Captions
from impasto.storage.atomic import read_json, write_text
from impasto.storage.cache import cache_folder, lock_for, mark_used

VERSION = 3
_FEWEST_FILES = 5000  # fewer are listed again within a second


class FewCaptions(UserError):
    """Too few images have captions to tell whether those are meant to be used."""


def captions_in(listing: Listing, condition: str, column: str | None) -> Captions | None:
    """The captions, if they are to be used. Images without one then join `listing.skipped`."""
    is_wanted = condition == "text" or (
        condition == "auto" and (listing.others or column is not None)
    )
    found = find_captions(listing, column) if is_wanted else None
    if found is None:
        if condition == "text":
            raise UserError(
                "condition=text, but the data has no captions. Add a metadata.jsonl or "
                "metadata.csv with the columns file_name and text, or a .txt beside each image."
            )
        return None
    guides = {image for image in found.guides if image not in found}
    training = [file for file in listing.files if file.split == "train" and file.id not in guides]
    bare = [file.name for file in training if file.id not in found]
    if len(bare) == len(training) or (condition == "auto" and len(bare) > len(training) / 2):
        lost = f" ({': '.join(found.skipped[0])})" if found.skipped else ""
        on_the_rest = "condition=text to train on the rest, or " * (len(bare) < len(training))
        raise FewCaptions(
            f"There are captions in {listed(found.found_in, 3)}, but {len(bare):,} of "
            f"{len(training):,} training images have none: {listed(bare, 3)}{lost}. Add theirs; or "
            f"set {on_the_rest}condition=class or none to do without."
        )
    for file in listing.files:
        if file.id not in found:
            reason = IN_A_NOTE if file.id in guides else "has no caption"
            listing.skipped.append(Skipped(listing.path(file), reason))
    listing.skipped += dict.fromkeys(found.skipped)
    listing.files = [file for file in listing.files if file.id in found]
    return found


def scan(
    roots: Sequence[str | Path], condition: str, column: str | None
) -> tuple[Listing, Captions | None]:
    """List the images, with their captions if `condition` asks for them, or load both."""
    request = (condition, column) if condition in ("auto", "text") else None
    sources = open_roots(roots)
    fingerprint = fingerprint_of(sources)
    key = cache_key([], "scan", VERSION, [str(s.path) for s in sources], fingerprint, request)
    path = cache_folder() / f"{key}.scan"
    with suppress(ImpastoError, KeyError, TypeError, ValueError):  # then it is made again
        kept = read_json(path)
        files, skipped = FileTable.from_json(kept["files"]), [Skipped(*s) for s in kept["skipped"]]
        captions = kept["captions"] and Captions(**kept["captions"])
        mark_used(path)
        listing = Listing(sources, files, skipped, fingerprint=fingerprint, notes=kept["notes"])
        return listing, captions

    listing = list_images(sources)
    captions = captions_in(listing, condition, column)
    listing.files, listing.fingerprint = FileTable.of(listing.files), fingerprint
    if len(listing.files) >= _FEWEST_FILES and not (captions and captions.vectors):
        texts = captions and {"texts": captions.texts, "found_in": captions.found_in}
        kept = {"files": listing.files.to_json(), "skipped": listing.skipped, "captions": texts}
        with suppress(ImpastoError), lock_for(key):  # it saves only time
            write_text(path, json.dumps(kept | {"notes": listing.notes}))
    return listing, captions
