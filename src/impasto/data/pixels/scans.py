"""Caching the file list and captions of large data, so that a start only checks for changes."""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from impasto.core.errors import ImpastoError
from impasto.data.file_table import FileTable
from impasto.data.layout import Listing, Skipped, list_images
from impasto.data.pixels.cache import cache_key
from impasto.data.shards.source import open_roots
from impasto.data.sources import fingerprint_of
from impasto.data.text.captions import Captions
from impasto.storage.atomic import read_json, write_text
from impasto.storage.cache import cache_folder, lock_for

VERSION = 2
_FEWEST_FILES = 5000  # fewer are listed again within a second


def scan(
    roots: Sequence[str | Path],
    find_captions: Callable[[Listing], Captions | None],
    request: object,
) -> tuple[Listing, Captions | None]:
    """List the images of `roots` and find their captions, or load both from the cache.

    `find_captions` may take files out of the listing. `request` is all that it depends on.
    """
    sources = open_roots(roots)
    fingerprint = fingerprint_of(sources)
    key = cache_key([], "scan", VERSION, [str(s.path) for s in sources], fingerprint, request)
    path = cache_folder() / f"{key}.scan"
    with suppress(ImpastoError, KeyError, TypeError, ValueError):  # then it is made again
        kept = read_json(path)
        files, skipped = FileTable.from_json(kept["files"]), [Skipped(*s) for s in kept["skipped"]]
        captions = kept["captions"] and Captions(**kept["captions"])
        with suppress(OSError):
            os.utime(path)
        listing = Listing(sources, files, skipped, fingerprint=fingerprint, notes=kept["notes"])
        return listing, captions

    listing = list_images(sources)
    captions = find_captions(listing)
    listing.files, listing.fingerprint = FileTable.of(listing.files), fingerprint
    if len(listing.files) >= _FEWEST_FILES and not (captions and captions.vectors):
        texts = captions and {"texts": captions.texts, "found_in": captions.found_in}
        kept = {"files": listing.files.to_json(), "skipped": listing.skipped, "captions": texts}
        with suppress(ImpastoError), lock_for(key):  # it saves only time
            write_text(path, json.dumps(kept | {"notes": listing.notes}))
    return listing, captions
