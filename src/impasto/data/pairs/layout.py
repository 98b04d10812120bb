"""Sorting files into two domains, A and B, by their names, and matching the pairs among them."""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from impasto.core.errors import UserError, listed
from impasto.data.layout import SPLITS, File, Listing, Skipped, list_images, split_of_shard
from impasto.data.sources import OUR_OUTPUT, SHARD_SUFFIXES, Source

Layout = Literal["side_by_side", "matched", "unpaired"]

_FOLDER = re.compile(rf"({'|'.join(sorted(SPLITS, key=len, reverse=True))})?[-_ ]?(.*)", re.S)
_LETTERS = {"a": "a", "b": "b"}
# Other customary names of the two folders. Of any two, the one from the earlier row is A.
_ROLES = (
    ("input", "source", "src", "before", "lr", "lq", "low", "noisy", "blur", "blurry", "hazy"),
    ("label", "mask", "sketch", "edge", "hint", "condition", "conditioning_image"),
    ("img", "image", "photo"),
    ("target", "output", "after", "gt", "groundtruth", "hr", "hq", "high", "clean", "sharp"),
)
_RANKS = {word + end: n for n, row in enumerate(_ROLES) for word in row for end in ("", "s")}
LAYOUTS = (
    "Use the folders trainA/ and trainB/, or A/ and B/; or name two folders, A's and then B's; or "
    "give pictures with A on the left and B on the right."
)


@dataclass
class Sides:
    """The files of A and of B. A file's `label` is the name that its partner would have too."""

    a: Listing
    b: Listing
    layout: Layout
    is_named: bool = False
    """Folders are called A and B, or by names such as input and target."""
    has_split_names: bool = False
    """The folders are like trainA, which by custom holds no pairs."""
    roles: tuple[str, ...] = ()
    """The names that were taken for A and for B, if either might be meant as the input."""

    def lonely(self) -> list[Skipped]:
        """The files that have no partner, or more than one."""
        shared = shared_names(self.a.files, self.b.files)
        found = []
        for own, other, name in ((self.a, self.b, "B"), (self.b, self.a, "A")):
            theirs = {file.label for file in other.files}
            for file in own.files:
                if file.label not in shared:
                    problem = "shares its name with another file" if file.label in theirs else ""
                    reason = problem or f"has no partner of the same name in {name}"
                    found.append(Skipped(own.path(file), reason))
        return found


def shared_names(a: Sequence[File], b: Sequence[File]) -> set[str | None]:
    first, second = (Counter(file.label for file in files) for files in (a, b))
    return {name for name, count in first.items() if count == 1 == second[name]}


def find_sides(listing: Listing, layout: str) -> Sides:
    """Split a listing made without splits. With no sign of two domains, each file holds both."""
    places = {file: _place(file, _LETTERS) for file in listing.files}
    named = {domain for _, domain, _, _ in places.values()}
    # Beside other folders, a/ and b/ may just be letters.
    is_named = named == {"a", "b"} or ({"a", "b"} <= named and any(p[3] for p in places.values()))
    if layout != "side_by_side" and not is_named and len(listing.sources) == 2:
        for file, (split, letter, name, _) in places.items():
            places[file] = split, "ab"[file.source], posixpath.join(letter, name), False
    elif layout == "side_by_side" or not {"a", "b"} <= named:
        if layout != "side_by_side" and (found := _by_roles(listing, layout)):
            return found
        if layout in ("matched", "unpaired"):
            raise UserError(f"data.layout={layout}, but there is no A and B to be found. {LAYOUTS}")
        places = {file: (place[0], "ab", file.id, False) for file, place in places.items()}
        return Sides(_side(listing, places, "a"), _side(listing, places, "b"), "side_by_side")

    sides = Sides(_side(listing, places, "a"), _side(listing, places, "b"), "unpaired", is_named)
    sides.has_split_names = any(place[3] for place in places.values())
    count, lonely = len(sides.a.files) + len(sides.b.files), len(sides.lonely())
    # Two unrelated sets may both be numbered from 1, so such folders must match entirely.
    is_matched = lonely == 0 or (lonely <= count / 2 and not sides.has_split_names)
    if layout == "matched" or (layout == "auto" and is_matched):
        sides.layout = "matched"
    return sides


def _by_roles(listing: Listing, layout: str) -> Sides | None:
    """The sides of folders such as input/ and target/, or train_label/ and train_img/."""
    folders = {folder for file in listing.files for folder in file.key.split("/")[:-1]}
    words = sorted({_words(folder)[1] for folder in folders} & set(_RANKS), key=_RANKS.__getitem__)
    if len(words) != 2 or _RANKS[words[0]] == _RANKS[words[1]]:
        return None
    places = {file: _place(file, dict(zip(words, "ab", strict=True))) for file in listing.files}
    a, b = (_side(listing, places, domain) for domain in "ab")
    kind: Layout = "unpaired" if layout == "unpaired" else "matched"
    is_guess = any(_RANKS[word] in (1, 2) for word in words)
    sides = Sides(a, b, kind, is_named=True, roles=tuple(words) if is_guess else ())
    # Classes may have such names too, but their files have no partners.
    is_matched = len(sides.lonely()) <= (len(a.files) + len(b.files)) / 2
    return sides if a.files and b.files and (is_matched or layout != "auto") else None


def names_by_folder(listing: Listing) -> dict[str, set[str]]:
    """The names inside each folder that is no split, to see whether two might be A and B."""
    found = defaultdict(set)
    for file in listing.files:
        folder, _, name = _place(file, {})[2].rpartition("/")
        if folder and not any(suffix + "/" in f"{folder.lower()}/" for suffix in SHARD_SUFFIXES):
            found[folder].add(f"{file.split}/{name}")
    return found


def require_pairs(sides: Sides) -> None:
    lonely, count = sides.lonely(), len(sides.a.files) + len(sides.b.files)
    if sides.layout == "unpaired" and not lonely:
        raise UserError(
            "This recipe needs pairs, so data.layout=unpaired is not possible. Omit it."
        )
    if sides.layout == "unpaired" or len(lonely) == count:
        examples = f" ({listed([skipped.path for skipped in lonely], 2)})" if lonely else ""
        rest = " To train on those that match, set data.layout=matched." * (len(lonely) < count)
        raise UserError(
            "This recipe compares each result with its own target, so it needs pairs. This data is "
            f"unpaired: {len(lonely):,} of {count:,} files have no partner of the same name"
            f"{examples}. Use cyclegan, cut, ugatit or munit, which need none.{rest}"
        )


_Place = tuple[str | None, str, str, bool]
"""A file's split; its domains; its name within them; and whether one folder tells both."""


def _words(folder: str) -> tuple[str | None, str]:
    """The split that a folder's name begins with, and the rest: train_img is (train, img)."""
    match = _FOLDER.fullmatch(folder.lower())
    assert match is not None
    return SPLITS.get(match[1]), match[2]


def _place(file: File, domain_of: Mapping[str, str]) -> _Place:
    *folders, name = file.key.split("/")
    split, domain, is_one_word, rest = None, "", False, []
    for folder in folders:
        own_split, word = _words(folder)
        own_domain = domain_of.get(word, "")
        is_known = own_domain or (own_split and not word)
        if is_known and not (own_split and split) and not (own_domain and domain):
            split, domain = split or own_split, domain or own_domain
            is_one_word |= bool(own_split and own_domain)
        else:
            if folder.lower().endswith(SHARD_SUFFIXES):
                split = split or split_of_shard(Path(), folder)
            rest.append(folder)
    stem = unicodedata.normalize("NFC", posixpath.splitext(name)[0])
    return split, domain, "/".join([*rest, stem]), is_one_word


def _side(listing: Listing, places: dict[File, _Place], domain: str) -> Listing:
    """The listing of one domain. What is skipped in the whole listing is told once, with A."""
    files: list[File] = []
    skipped = list(listing.skipped) if domain == "a" else []
    side = Listing(listing.sources, files, skipped, fingerprint=listing.fingerprint)
    side.notes = list(listing.notes) if domain == "a" else []
    splits = {split for split, domains, _, _ in places.values() if domain in domains}
    for file, (split, domains, name, _) in places.items():
        if not domains and domain == "a":
            side.skipped.append(Skipped(listing.path(file), "outside the folders of A and B"))
        elif domain in domains and split is None and "train" in splits:
            reason = "outside the train, val and test folders"
            side.skipped += [Skipped(listing.path(file), reason)] * (domain == domains[0])
        elif domain in domains:
            own = split if split and splits & {"train", None} else "train"
            name = re.sub(rf"[-_][{domain}{domain.upper()}]$", "", name)  # as in 12_A.jpg
            files.append(replace(file, split=own, label=f"{own}/{name}"))
    return side


def list_domains(sources: Sequence[Source]) -> Listing:
    """List images for `find_sides`. A domain that is named as one may well be our own results."""
    listing = list_images(sources, splits=False)
    if any(entry.reason == OUR_OUTPUT for entry in listing.skipped):
        whole = list_images(sources, splits=False, results=True)
        return whole if find_sides(whole, "auto").is_named else listing
    return listing
