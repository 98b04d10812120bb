"""`check` for images: what a dataset holds, and how it will be read."""

from collections import Counter
from contextlib import suppress
from typing import Any

from impasto.core.errors import UserError, listed
from impasto.data.images.cuts import choose_patch, note_on
from impasto.data.images.repeats import RepeatMode, in_words, repeats_in, weight_notes
from impasto.data.images.scans import captions_in
from impasto.data.kind import Findings, counted
from impasto.data.layout.datasets import list_dataset
from impasto.data.layout.images import list_images
from impasto.data.layout.masks import UnclearMasks
from impasto.data.layout.settings import LayoutSettings
from impasto.data.listing import IN_A_NOTE, File, Listing, Skipped
from impasto.data.pairs.cuts import Largest
from impasto.data.pairs.layout import Sides, find_sides, shared_names
from impasto.data.pairs.planning import looks_like_pairs, plans
from impasto.data.pairs.settings import DomainSettings
from impasto.data.pairs.splits import split_rows
from impasto.data.pixels import files, findings
from impasto.data.pixels.cache import decode_all
from impasto.data.pixels.formats import Format
from impasto.data.pixels.kind import SMALLEST_DEFAULT_SIDE
from impasto.data.pixels.settings import DataSettings, ImageSettings
from impasto.data.shards.source import open_roots
from impasto.data.text.captions import Captions
from impasto.data.text.reader import UnclearCaptions

WITHOUT_CLASSES = "Mend that; or set condition=none, to train without classes."


def check_images(
    roots: tuple[str, ...],
    settings: ImageSettings,
    column: str | None = None,
    sides: Sides | None = None,
    in_pairs: bool = True,
    repeats: RepeatMode = False,
) -> Findings:
    """Decode every file, and report how training would read them.

    `sides` are given where a recipe that translates is named. Otherwise they are looked for.
    """
    layout: LayoutSettings = settings
    if sides is not None and sides.a is not sides.b:  # masks are then a domain
        layout = layout.model_copy(update={"masks": "keep", "splits": True})
    listing = _listed(roots, layout)
    folder_repeats = repeats_in(listing, repeats)
    notes = weight_notes(folder_repeats)
    if repeats is False:
        with suppress(UserError):
            if unused := repeats_in(listing, "auto"):
                notes.append(f"For an adapter, these are kohya's folders: {in_words(unused)}.")
    captions = None
    are_captions_unclear = False
    try:
        captions = captions_in(listing, "auto", column, layout.caption_lines, folder_repeats)
    except UnclearCaptions as error:  # a tokenizer, say, would train on all of the images
        are_captions_unclear = True
        notes.append(f"A recipe that reads captions stops here. {error}")
    if listing.label_faults and captions is None:
        notes.append(
            f"A recipe that reads classes stops here. {listing.label_faults[0]} {WITHOUT_CLASSES}"
        )

    patch = None if sides else choose_patch(listing, settings, SMALLEST_DEFAULT_SIDE)
    plan = files.plan(listing, settings, SMALLEST_DEFAULT_SIDE, patch=patch)
    if patch:
        notes.append(note_on(patch, settings))
    cache = decode_all(listing, plan._replace(notes=()))
    usable = list(cache.files)
    skipped = list(cache.skipped)
    form = cache.format
    form_notes = [*plan.notes, *findings.conversions(cache.modes, form)]
    classes = () if folder_repeats else cache.files.classes
    labels = Counter(file.label for file in usable if file.split == "train")
    splits = Counter(cache.files.with_validation(settings.holdout).tolist())

    is_for_a_translator = sides is not None
    if sides is None:
        paths = {listing.path(file) for file in (*usable, *listing.left_out)}
        sides = _sides(listing, layout, paths, looks_like_pairs(plan.survey))
    if sides is not None:
        unfit: list[Skipped] = []
        try:
            form, form_notes, unfit = _as_domains(sides, _for_domains(settings), in_pairs)
        except UserError as error:
            notes.append(str(error))
        if in_pairs and sides.layout == "matched":
            skipped += [
                Skipped(path, f"{why}, so pix2pix skips it") for path, why in sides.lonely()
            ]
            named = {path for path, _ in skipped}
            skipped += [
                Skipped(path, f"pix2pix skips it: {why}")
                for path, why in unfit
                if path not in named
            ]
        if is_for_a_translator or sides.has_split_names:
            classes = ()
            broken = set(map(listing.path, listing.files)) - set(map(listing.path, usable))
            broken |= {path for path, _ in unfit}
            splits = _splits_of_domains(sides, broken, settings.holdout, in_pairs)

    notes = [*listing.notes, *form_notes, *cache.notes, *findings.class_notes(cache.files), *notes]
    read_as = {"height": form.height, "width": form.width, "channels": form.channels}
    may_be_larger = any(map(findings.is_about_shrinking, notes))
    read_as |= {"bits": 8 * form.dtype.itemsize, "or_larger": may_be_larger}
    report = Findings(
        usable=len(usable),
        splits={"train": splits["train"], "validation": splits["val"], "unused": splits["test"]},
        classes={name: labels[name] for name in classes},
        sizes={"smallest": list(cache.sizes[0]), "largest": list(cache.sizes[-1])},
        modes=cache.modes,
        read_as=read_as,
        captions=None if captions is None else _summary(captions, usable),
        domains=None if sides is None else _domains(sides),
        notes=[note for note in dict.fromkeys(notes) if not findings.is_about_shrinking(note)],
        other_files=len(listing.others),
        skipped=[entry._asdict() for entry in sorted(skipped) if entry.reason != IN_A_NOTE],
    )
    report.table = _table(report)
    report.has_some_captions = captions is not None or are_captions_unclear
    return report


def _listed(roots: tuple[str, ...], layout: LayoutSettings) -> Listing:
    """List the images. Folders that are clear only to a recipe that translates get a note."""
    sources = open_roots(roots)
    try:
        return list_dataset(sources, layout, with_captions=True)
    except UnclearMasks as error:
        if not find_sides(list_images(sources, splits=False, layout=layout), "auto").is_named:
            raise
        whole = layout.model_copy(update={"masks": "keep"})
        listing = list_dataset(sources, whole, with_captions=True)
        listing.notes.append(f"A recipe that does not translate stops here. {error}")
        return listing


def _for_domains(settings: DataSettings) -> DomainSettings:
    if isinstance(settings, DomainSettings):
        return settings
    shared = {key: value for key, value in settings if key in DomainSettings.model_fields}
    if "patch" not in settings.model_fields_set:  # translators have another default
        shared.pop("patch", None)
    return DomainSettings(**shared)


def _table(report: Findings) -> dict[str, str]:
    read_as = report["read_as"]
    sizes = dict.fromkeys("{}x{}".format(*size) for size in report["sizes"].values())
    splits = {name.replace("unused", "test"): count for name, count in report["splits"].items()}
    table = {
        "usable": f"{report['usable']:,} images: {counted(splits)}",
        "classes": counted(report["classes"]) or "none",
        "captions": "none",
    }
    if captions := report["captions"]:
        name, texts = next(iter(captions["examples"].items()))
        where = f"{captions['count']:,} in {listed(captions['found_in'], 3)}"
        table["captions"] = f"{where}; that of {name} is {texts[0][:80]!r}"
    domains = report["domains"]
    if domains and domains["layout"] == "side_by_side":
        table["domains"] = "to translate: A on the left of each picture, and B on the right"
    elif domains:
        pairs = f"{domains['pairs']:,} pairs by name" if domains["pairs"] else "unpaired"
        counts = f"A has {counted(domains['a'])}; B has {counted(domains['b'])}"
        table["domains"] = f"to translate: {pairs}; {counts}"
    form = "{height}x{width}, channels: {channels}, bits: {bits}".format(**read_as)
    if read_as["or_larger"]:
        form += "; or larger, by the recipe and its time, as train --dry-run shows"
    return table | {
        "sizes": " to ".join(sizes) + " (height x width)",
        "modes": counted(report["modes"]),
        "read as": form,
        "others": f"{report['other_files']:,} files that are not images",
        "skipped": f"{len(report['skipped']):,} files",
    }


def _sides(
    listing: Listing, layout: LayoutSettings, usable: set[str], is_wide: bool
) -> Sides | None:
    """How a recipe that translates would read the files, if they are laid out for one."""
    whole = list_images(listing.sources, splits=False, layout=layout)
    whole.files = [file for file in whole.files if whole.path(file) in usable]
    sides = find_sides(whole, "auto")
    # Any two folders could be A and B, which says nothing unless they are called so.
    is_plain = is_wide if sides.layout == "side_by_side" else sides.is_named
    return sides if is_plain else None


def _splits_of_domains(
    sides: Sides, broken: set[str], holdout: float, in_pairs: bool
) -> Counter[str]:
    """How many files a recipe that translates has in each split. `broken` ones cannot be read."""
    path_of = sides.a.path
    a, b = ([f for f in side.files if path_of(f) not in broken] for side in (sides.a, sides.b))
    rows = split_rows(a, b, holdout, paired=sides.layout != "unpaired", in_pairs=in_pairs)
    split_of: dict[str, str] = {}  # by path, since one file may hold both A and B
    for side, (train, held_out) in zip((a, b), rows, strict=True):
        split_of |= {path_of(file): "test" for file in side if file.split == "test"}
        split_of |= {path_of(side[row]): "train" for row in train}
        split_of |= {path_of(side[row]): "val" for row in held_out}
    return Counter(split_of.values())


def _domains(sides: Sides) -> dict[str, Any]:
    a, b = (dict(Counter(file.split for file in side.files)) for side in (sides.a, sides.b))
    pairs = 0 if sides.layout == "unpaired" else len(shared_names(sides.a.files, sides.b.files))
    return {"layout": sides.layout, "a": a, "b": b, "pairs": pairs}


def _as_domains(
    sides: Sides, settings: DomainSettings, in_pairs: bool
) -> tuple[Format, list[str], list[Skipped]]:
    """How a recipe that translates would read: A's format, its notes, and the files it skips."""
    largest = Largest(SMALLEST_DEFAULT_SIDE, SMALLEST_DEFAULT_SIDE)
    a, b = plans(sides, settings, largest, in_pairs=in_pairs).values()
    notes = list(a.notes)
    for name, plan in {"A": a, "B": b}.items():
        modes = dict(Counter(header.mode for header in plan.survey.headers.values()).most_common())
        notes += (f"{name}: {note}" for note in findings.conversions(modes, plan.form))
    return a.form, notes, [*a.survey.skipped, *b.survey.skipped]


def _summary(captions: Captions, usable: list[File]) -> dict[str, Any]:
    texts = captions.names_of_vectors() | captions.texts
    return {
        "count": sum(len(texts[file.id]) for file in usable),
        "found_in": captions.found_in,
        "precomputed": bool(captions.vectors),
        "examples": {file.key: texts[file.id] for file in usable[:5]},
    }
