"""Images on disk, made ready for a new run or for a resumed one."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from impasto.core.errors import UserError, listed
from impasto.core.notices import warn
from impasto.data.arrays import WithArrays
from impasto.data.cache import Cache, Format, build_cache, cache_key, find_cache
from impasto.data.images import CHANNEL_NAMES
from impasto.data.layout import File, Listing, Skipped, classes_of, list_images
from impasto.data.settings import DataSettings
from impasto.data.sources import open_source
from impasto.data.survey import Survey, read_each, survey


def list_roots(roots: Sequence[str | Path], *, splits: bool = True) -> Listing:
    return list_images([WithArrays(open_source(root)) for root in roots], splits=splits)


def choose_format(found: Survey, settings: DataSettings, largest_side: int) -> Format:
    height, width = found.size(largest_side) if settings.size == "auto" else settings.size
    channels = found.channels if settings.channels == "auto" else settings.channels
    height, width = height + settings.margin, width + settings.margin
    return Format(height, width, channels, settings.fit, settings.background, found.deep)


def decode(listing: Listing, settings: DataSettings, largest_side: int) -> Cache:
    """The cache of these files, built only if they or the settings are new."""
    size = largest_side if settings.size == "auto" else settings.size
    roots = [str(source.path.resolve()) for source in listing.sources]
    request = size, settings.margin, settings.channels, settings.fit, settings.background
    key = cache_key(listing.files, roots, listing.skipped, request)
    if cache := find_cache(key):
        return cache
    found = survey(listing, listing.files)
    form = choose_format(found, settings, largest_side)
    files, skipped = list(found.headers), [*listing.skipped, *found.skipped]
    return build_cache(key, listing, files, form, skipped=skipped, modes=found.modes)


def notes(
    files: Sequence[File], modes: Mapping[str, int], form: Format, *, classes: bool = True
) -> Iterator[str]:
    """What a user would want to know of how the files are read."""
    name = CHANNEL_NAMES[form.channels]
    native = {1: "L", 3: "RGB", 4: "RGBA"}[form.channels]
    if others := [f"{count:,} {mode}" for mode, count in modes.items() if mode != native]:
        may_hide = form.channels < 4 and any(mode in ("P", "PA", "LA", "RGBA") for mode in modes)
        behind = f" Transparent pixels become {form.background}." if may_hide else ""
        depth = "16-bit " if form.deep else ""
        yield f"Converted to {depth}{name}: {', '.join(others)}.{behind}"
    if not classes:
        return
    known = classes_of(files)
    loose = [file.key for file in files if file.split == "train" and file.label is None]
    if loose and len({file.label for file in files} - {None}) > 1:
        yield f"Folders are not taken as classes, as some images are in none: {listed(loose, 3)}."
    if strays := [file.key for file in files if known and file.label not in known]:
        yield f"Left out of validation, as no training image has their class: {listed(strays, 3)}."


def name_skipped(skipped: Sequence[Skipped]) -> None:
    most = 50
    for path, reason in skipped[:most]:
        warn(f"skipping {path}: {reason}")
    if len(skipped) > most:
        warn(f"skipping {len(skipped) - most:,} more files. `impasto check` names them all.")


def reopen(
    stored: Cache,
    roots: Sequence[str | Path],
    *,
    moved: bool,
    find: Callable[[Sequence[str | Path]], Listing] = list_roots,
) -> Cache:
    """The pixels that a run began with. What has changed on disk since is named, not used.

    Only when the cache is gone are the files read again. `moved` roots must hold the same files.
    """
    try:
        listing = find(roots)
    except UserError as error:
        if moved:
            raise
        if not stored.is_whole():
            raise UserError(
                f"This run's data is gone, and so is its cache: {error} If it has moved, say "
                "where to: impasto resume RUN --data FOLDER"
            ) from error
        warn(f"{', '.join(map(str, roots))} is gone or empty. The run goes on from its cache.")
        return stored

    now = {(file.source, file.key): file for file in listing.files}
    pairs = [(old, now.pop((old.source, old.key), None)) for old in stored.files]
    changes = {
        "missing": [old.key for old, new in pairs if new is None],
        "changed": _changed(listing, [(old, new) for old, new in pairs if new is not None]),
    }
    exact = not any(changes.values())
    were_skipped = {Path(skipped.path).name for skipped in stored.skipped}
    changes["new"] = [f.key for f in now.values() if Path(f.name).name not in were_skipped]
    told = "; ".join(f"{len(v):,} {kind} ({listed(v, 5)})" for kind, v in changes.items() if v)
    if moved and not exact:
        raise UserError(
            f"This run was trained on other data than {', '.join(map(str, roots))}: {told}. "
            "Name its own data; or choose a new --out, with train.init=RUN to fine-tune."
        )
    whole = stored.is_whole()
    if told:
        outcome = (
            "The run goes on with the images that it began with; a new run would use these."
            if whole or exact
            else "Its cache is gone too, so it goes on with those of its files that remain, and "
            "will differ from an unbroken run."
        )
        warn(f"the data has changed since this run began: {told}. {outcome}")
    if whole:
        return stored
    files = [replace(new, split=old.split) for old, new in pairs if new is not None]
    key = cache_key(files, stored.format)
    return build_cache(
        key, listing, files, stored.format, skipped=stored.skipped, modes=stored.modes
    )


def _changed(listing: Listing, pairs: Sequence[tuple[File, File]]) -> list[str]:
    """A copy has a new stamp and the old content, so a new stamp only means: compare."""
    suspects = {new: old for old, new in pairs if new.stamp != old.stamp}
    checksums = read_each(listing, list(suspects), zlib.crc32, "Comparing the files")
    return [
        new.key
        for new, checksum in checksums
        if isinstance(checksum, Skipped) or checksum != suspects[new].checksum
    ]
