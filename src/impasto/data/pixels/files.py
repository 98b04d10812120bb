"""Preparing image files: decoding them for a new run, and finding them again for a resume."""

import posixpath
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from impasto.core.errors import UserError, listed
from impasto.core.measurements import Values
from impasto.core.notices import notice, warn
from impasto.data.file_table import FileTable
from impasto.data.layout.images import list_images
from impasto.data.listing import IN_A_NOTE, File, Listing, Skipped
from impasto.data.pixels import findings
from impasto.data.pixels.cache import Cache, Plan, Wish, cache_for, cache_key, settled
from impasto.data.pixels.formats import Format
from impasto.data.pixels.patches import Size
from impasto.data.pixels.settings import DataSettings
from impasto.data.pixels.survey import choose_size, read_each, require_training_images, survey
from impasto.data.shards.source import open_roots
from impasto.data.sources import fingerprint_of
from impasto.io.reading import decoding
from impasto.io.reading.content import checksum_of
from impasto.migrations.pixel_cache import repaired_name

_MOST_NAMED = 50

Find = Callable[[Sequence[str | Path]], Listing]
"""Lists the files of some roots, among which a run looks for its own."""


def list_roots(roots: Sequence[str | Path], *, splits: bool = True) -> Listing:
    return list_images(open_roots(roots), splits=splits)


def decode(
    listing: Listing,
    settings: DataSettings,
    largest_side: int,
    *,
    step: int = 0,
    like: Values | None = None,
    patch: Size | None = None,
) -> Cache:
    """The cache of these files, built only if they or the settings are new.

    `like` are the values of a model that is to read them. With a `patch`, they keep their sizes.
    """
    size = largest_side if settings.size == "auto" else settings.size
    roots = [str(source.root.resolve()) for source in listing.sources]
    request = size, settings.margin, settings.channels, settings.fit, settings.background
    reading = step, settings.normalize == "none", settings.axes, like and like.file.dtype
    inputs = roots, listing.skipped, request, decoding.signature(), reading, patch
    make_plan = partial(plan, listing, settings, largest_side, step, like, patch)
    return cache_for(cache_key(listing.files, *inputs), listing, make_plan, settings.cache)


def plan(
    listing: Listing,
    settings: DataSettings,
    largest_side: int,
    step: int = 0,
    like: Values | None = None,
    patch: Size | None = None,
) -> Plan:
    """Survey the files, and choose the format to decode them in."""
    surveyed = survey(listing, settings)
    if patch:
        form = Format.of(surveyed, patch, settings.channels, settings, like)
        return Plan(surveyed, replace(form, native=True), ())
    size = choose_size(surveyed.sizes, largest_side) if settings.size == "auto" else settings.size
    form = Format.of(surveyed, size, settings.channels, settings, like)
    if not step:
        return Plan(surveyed, form, findings.resizing(surveyed.sizes, size, settings))
    small = sum(height * width < 0.8 * size[0] * size[1] for height, width in surveyed.sizes)
    note = f"{small:,} images are enlarged, so the model learns their blur. Lower data.size."
    return Plan(surveyed, replace(form, step=step), [note] if small else [])


def announce(skipped: Sequence[tuple[str, str]], notes: Sequence[str] = ()) -> None:
    """Name the files that are skipped, and say what reading has changed."""
    named = [(path, reason) for path, reason in skipped if reason != IN_A_NOTE]
    for path, reason in named[:_MOST_NAMED]:
        warn(f"skipping {path}: {reason}")
    if len(named) > _MOST_NAMED:
        warn(f"skipping {len(named) - _MOST_NAMED:,} more files. `impasto check` names them all.")
    for note in dict.fromkeys(notes):
        notice(note)


def on_this_machine(cache: Cache, roots: Sequence[str], wish: Wish, find: Find) -> Cache:
    """A cache that the main process has prepared. Another machine must build its own pixels."""
    if cache.roots or cache.is_whole():
        return cache
    return reopen(cache, roots, moved=True, wish=wish, find=find)


def reopen(
    stored: Cache,
    roots: Sequence[str | Path],
    *,
    moved: bool,
    wish: Wish = "auto",
    find: Find = list_roots,
) -> Cache:
    """Reopen the cache that a run began with. Files that have changed since are named, not used.

    Only without the cache are the files read again. `moved` roots must hold the same files.
    """
    is_cached = wish is not False and stored.is_whole()
    if stored.format.half:  # whatever its folders are called, it was every file that was halved
        find = partial(list_roots, splits=False)
    try:
        sources = open_roots(roots)
        fingerprint = fingerprint_of(sources)
        listing = None if fingerprint == stored.fingerprint else find(roots)
    except UserError as error:
        if moved:
            raise
        if not is_cached:
            raise UserError(
                f"This run's data is gone, and it has no cache: {error} If it has moved, say "
                "where to: impasto resume RUN --data FOLDER"
            ) from error
        warn(f"{', '.join(map(str, roots))} is gone or empty. The run goes on from its cache.")
        return replace(stored, roots=())
    if listing is None:
        return settled(stored, Listing(sources), wish)

    files, changes = _compared(stored, listing)
    exact = not (changes["missing"] or changes["changed"])
    summary = "; ".join(f"{len(v):,} {kind} ({listed(v, 5)})" for kind, v in changes.items() if v)
    if moved and not exact:
        raise UserError(
            f"This run was trained on other data than {', '.join(map(str, roots))}: {summary}. "
            "Name its own data; or choose a new --out, with train.init=RUN to fine-tune."
        )
    if summary:
        outcome = (
            "The run goes on with the images that it began with; a new run would use these."
            if is_cached or exact
            else "It has no cache of them, so it goes on with those of its files that are as they "
            "were, and will differ from an unbroken run."
        )
        warn(f"the data has changed since this run began: {summary}. {outcome}")
    if is_cached and not exact:
        return replace(stored, roots=())
    require_training_images(listing, files, [Skipped(key, "changed") for key in changes["changed"]])
    # With the new stamps, a copy of the data is compared once, and not at every start.
    table = FileTable.of(files)
    key = stored.key if exact else cache_key(table, stored.format.to_json())
    seen = "" if changes["new"] else fingerprint
    if not exact and (stored.frames or stored.shapes):
        kept = {file.id for file in files}
        stored = stored.of([row for row, file in enumerate(stored.files) if file.id in kept])
    return settled(replace(stored, key=key, files=table, fingerprint=seen), listing, wish)


def _compared(stored: Cache, listing: Listing) -> tuple[list[File], dict[str, list[str]]]:
    """The stored files that are intact, as they now lie; and the names of all that differ."""
    now = {(file.source, file.key): file for file in listing.files}
    missing, pairs = [], []
    for old in stored.files:
        key = old.key if (old.source, old.key) in now else repaired_name(old.key)
        new = now.pop((old.source, key), None)
        if new is None:
            missing.append(old.key)
        else:
            pairs.append((old, new))
    # A copy has a new stamp and the old content, so a new stamp only means: compare.
    suspects = {new: old.checksum for old, new in pairs if new.stamp != old.stamp}
    checksums = read_each(listing, list(suspects), checksum_of, "Comparing the files")
    changed = {new: new.key for new, checksum in checksums if checksum != suspects[new]}
    were_skipped = {Path(skipped.path).name for skipped in stored.skipped}
    added = [f.key for f in now.values() if posixpath.basename(f.name) not in were_skipped]
    files = [replace(old, name=n.name, stamp=n.stamp) for old, n in pairs if n not in changed]
    return files, {"missing": missing, "changed": list(changed.values()), "new": added}
