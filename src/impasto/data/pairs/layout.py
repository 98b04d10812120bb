"""Sorting files into two domains, A and B, by their names, and matching the pairs among them."""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from impasto.core.errors import UserError, listed
from impasto.data.layout.images import list_images, split_of_shard
from impasto.data.layout.placing import OUTSIDE_THE_SPLITS
from impasto.data.listing import File, Listing, Skipped
from impasto.data.names import SPLITS
from impasto.data.pairs.names import PHOTO_ROLES, RANKS, scales_in, tokens_of, unmarked
from impasto.data.sources import OUR_OUTPUT, SHARD_SUFFIXES, Source

Layout = Literal["side_by_side", "matched", "unpaired"]

_FOLDER = re.compile(rf"({'|'.join(sorted(SPLITS, key=len, reverse=True))})?[-_ ]?(.*)", re.S)
_LETTERS = {"a": "a", "b": "b"}
_REPEATED = "shares its name with another file"
LAYOUTS = (
    "Use the folders trainA/ and trainB/, or A/ and B/; or name two folders, A's and then B's; or "
    "give pictures with A on the left and B on the right."
)


class _Place(NamedTuple):
    """What a file's path says of it."""

    split: str | None
    domains: str
    """a or b; both, if it holds a pair side by side; or empty, if it lies outside them."""
    name: str
    """Its path without the suffix, and without the folders of its split and domain."""
    has_split_name: bool = False
    """One folder gives both its split and its domain, as trainA does."""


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
    """The names, such as input and target, that were taken for A and for B."""
    doubt: str = ""
    """Why names that match but for their marks were not taken for pairs."""

    @property
    def mostly_match(self) -> bool:
        return len(self.lonely()) <= (len(self.a.files) + len(self.b.files)) / 2

    def lonely(self) -> list[Skipped]:
        """The files that have no partner, or more than one."""
        shared = shared_names(self.a.files, self.b.files)
        lonely = []
        for side, other, name in ((self.a, self.b, "B"), (self.b, self.a, "A")):
            theirs = {file.label for file in other.files}
            for file in side.files:
                if file.label not in theirs:
                    reason = f"has no partner of the same name in {name}"
                    lonely.append(Skipped(side.path(file), reason))
                elif file.label not in shared:
                    lonely.append(Skipped(side.path(file), _REPEATED))
        return lonely


def shared_names(a: Sequence[File], b: Sequence[File]) -> set[str | None]:
    first, second = (Counter(file.label for file in files) for files in (a, b))
    return {name for name, count in first.items() if count == 1 == second[name]}


def find_sides(listing: Listing, layout: str) -> Sides:
    """Split a listing made without splits. With no sign of two domains, each file holds both."""
    places = {file: _place(file, _LETTERS) for file in listing.files}
    if layout == "side_by_side":
        return _side_by_side(listing, places)
    domains = {place.domains for place in places.values()}
    has_letters = {"a", "b"} <= domains
    # Beside other folders, a/ and b/ may just be letters.
    is_named = has_letters and (len(domains) == 2 or _has_split_names(places))
    if not is_named and len(listing.sources) == 2:
        for file, place in places.items():
            name = posixpath.join(place.domains, place.name)
            places[file] = _Place(place.split, "ab"[file.source], name)
    elif not has_letters:
        by_roles = _by_folder_names(listing, layout) or _by_file_names(listing, layout)
        if by_roles:
            return by_roles
        if layout != "auto":
            raise UserError(f"data.layout={layout}, but there is no A and B to be found. {LAYOUTS}")
        return _side_by_side(listing, places)

    sides = Sides(_side(listing, places, "a"), _side(listing, places, "b"), "unpaired", is_named)
    sides.has_split_names = _has_split_names(places)
    if layout == "unpaired":
        return sides
    ranks = {RANKS.get(_role_in(source.path.name)[1]) for source in listing.sources} - {None}
    _match_marked_names(sides, is_declared=layout == "matched", has_roles=len(ranks) == 2)
    # Two unrelated sets may both be numbered from 1, so such folders must match entirely.
    is_matched = not sides.lonely() or (sides.mostly_match and not sides.has_split_names)
    if layout == "matched" or is_matched:
        sides.layout = "matched"
    return sides


def _has_split_names(places: Mapping[File, _Place]) -> bool:
    return any(place.has_split_name for place in places.values())


def _side_by_side(listing: Listing, places: Mapping[File, _Place]) -> Sides:
    """The sides of files that each hold A on the left, and B on the right."""
    both = {file: _Place(place.split, "ab", file.id) for file, place in places.items()}
    return Sides(_side(listing, both, "a"), _side(listing, both, "b"), "side_by_side")


def _by_folder_names(listing: Listing, layout: str) -> Sides | None:
    """The sides of folders such as input/ and target/, train_img/ or DIV2K_train_HR/."""
    folders = {folder for file in listing.files for folder in file.key.split("/")[:-1]}
    for read in (_split_and_rest, _role_in):
        if domain_of := _domains_among({read(folder)[1] for folder in folders}):
            places = {file: _place(file, domain_of, read) for file in listing.files}
            return _of_roles(listing, places, tuple(domain_of), layout)
    return None


def _by_file_names(listing: Listing, layout: str) -> Sides | None:
    """The sides of files that lie together, such as input_001.png and target_001.png."""
    words = {file: set(tokens_of(posixpath.basename(file.key))) for file in listing.files}
    telling = set().union(*words.values()) - set.intersection(*words.values() or [set()])
    domain_of = _domains_among(telling) or _LETTERS
    places = {}
    for file in listing.files:
        roles = words[file] & domain_of.keys()
        if len(roles) != 1:
            return None
        places[file] = _place(file, {})._replace(domains=domain_of[roles.pop()])
    sides = _of_roles(listing, places, tuple(domain_of), layout)
    return sides if sides and (sides.is_named or sides.doubt) else None


def _domains_among(words: set[str]) -> dict[str, str]:
    """A's word and B's, each with its domain, if just two of these words name opposite roles."""
    roles = sorted(words & RANKS.keys(), key=RANKS.__getitem__)
    if len(roles) != 2 or RANKS[roles[0]] == RANKS[roles[1]]:
        return {}
    return dict(zip(roles, "ab", strict=True))


def _of_roles(
    listing: Listing, places: dict[File, _Place], roles: tuple[str, ...], layout: str
) -> Sides | None:
    a, b = (_side(listing, places, domain) for domain in "ab")
    if not (a.files and b.files):
        return None
    sides = Sides(a, b, "unpaired", roles=roles)
    _match_marked_names(sides, is_declared=layout == "matched", has_roles=True)
    # Classes may have such names too, but their files have no partners.
    sides.is_named = sides.mostly_match or layout != "auto"
    if sides.is_named and layout != "unpaired":
        sides.layout = "matched"
    return sides if sides.is_named or all(place.domains for place in places.values()) else None


def _match_marked_names(sides: Sides, *, is_declared: bool, has_roles: bool) -> None:
    """Give partners one label where a mark sets their names apart, as in 0001x4 and 0001.

    `is_declared`: the user says that these are pairs. `has_roles`: the folders' names suggest it.
    Where neither they nor the marks make it sure, the labels stay, and `sides.doubt` says why.
    """
    if sides.mostly_match or not (sides.a.files and sides.b.files):
        return
    names_left = unmarked(
        *([str(file.label).partition("/")[2] for file in side.files] for side in (sides.a, sides.b))
    )
    a, b = (
        [replace(f, label=f"{f.split}/{name}") for f, name in zip(files, names, strict=True)]
        for files, names in ((sides.a.files, names_left.a), (sides.b.files, names_left.b))
    )
    shared = shared_names(a, b)
    if len(shared) <= len(shared_names(sides.a.files, sides.b.files)):
        return
    label = min(map(str, shared))
    first, second = (next(f.key for f in files if f.label == label) for files in (a, b))
    is_telling = has_roles or bool(names_left.marks - PHOTO_ROLES)
    if not is_declared and not (names_left.has_customary_marks and is_telling):
        sides.doubt = f"the names do not say whether {first} and {second} show the same thing"
    elif not is_declared and len(shared) < min(len(a), len(b)):
        sides.doubt = (
            f"both A and B have numbers that the other lacks, so {first} need not go with {second}"
        )
    else:
        sides.a.files, sides.b.files = a, b


def names_by_folder(listing: Listing) -> dict[str, set[str]]:
    """The names inside each folder that is no split, to see whether two might be A and B."""
    names = defaultdict(set)
    for file in listing.files:
        folder, _, name = _place(file, {}).name.rpartition("/")
        if folder and not any(suffix + "/" in f"{folder.lower()}/" for suffix in SHARD_SUFFIXES):
            names[folder].add(f"{file.split}/{name}")
    return names


def split_in_path(file: File) -> str | None:
    """The split that a file's folders name, as testA/ does."""
    return _place(file, _LETTERS).split


def require_pairs(sides: Sides) -> None:
    """Refuse sides that hold no pairs, with the cause."""
    lonely = sides.lonely()
    count = len(sides.a.files) + len(sides.b.files)
    if sides.layout == "unpaired" and not lonely:
        raise UserError(
            "This recipe needs pairs, so data.layout=unpaired is not possible. Omit it."
        )
    if sides.layout != "unpaired" and len(lonely) < count:
        return
    need = "This recipe compares each result with its own target, so it needs pairs"
    if sides.doubt:
        raise UserError(
            f"{need}, and {sides.doubt}. If those two are a pair, set data.layout=matched. "
            "Otherwise give each file the name of its partner."
        )
    scales = sorted(set().union(*(scales_in(file.key) for file in sides.a.files)))
    if len(scales) > 1 and len(sides.a.files) >= 2 * len(sides.b.files):
        raise UserError(
            f"{need}, but A has its pictures at several scales: {listed(scales)}. Name two "
            "folders as the data: one with a single scale, and then that of B."
        )
    if repeated := [skipped.path for skipped in lonely if skipped.reason == _REPEATED]:
        raise UserError(
            f"{need}, but {len(repeated):,} files share a name with more than one other "
            f"({listed(repeated, 3)}). Keep one file of each name in A, and one in B."
        )
    advice = "If they are pairs, give each file the name of its partner."
    if sides.roles:
        advice += " If each file holds a pair side by side, set data.layout=side_by_side."
    else:
        advice += " Use cyclegan, cut, ugatit or munit for unrelated pictures."
    if len(lonely) < count:
        advice += " To train on those that match, set data.layout=matched."
    examples = listed(list(dict.fromkeys([lonely[0].path, lonely[-1].path])))
    raise UserError(
        f"{need}, but {len(lonely):,} of {count:,} files have no partner of the same name "
        f"({examples}). {advice}"
    )


def _split_and_rest(folder: str) -> tuple[str | None, str]:
    """The split that a folder's name begins with, and the rest: train_img is (train, img)."""
    match = _FOLDER.fullmatch(folder.lower())
    assert match is not None
    return SPLITS.get(match[1]), match[2]


def _role_in(folder: str) -> tuple[str | None, str]:
    """The split and the role among a folder's words: DIV2K_valid_LR_bicubic is (val, lr)."""
    words = tokens_of(folder)
    roles = [word for word in words if word in RANKS]
    if len(roles) > 1:  # as in LR_images
        roles = [word for word in roles if word not in PHOTO_ROLES]
    if len(roles) != 1:
        return _split_and_rest(folder)
    return next((SPLITS[word] for word in words if word in SPLITS), None), roles[0]


def _place(
    file: File,
    domain_of: Mapping[str, str],
    read: Callable[[str], tuple[str | None, str]] = _split_and_rest,
) -> _Place:
    """The outermost folders that name a split and a domain decide. `read` parses their names."""
    *folders, name = file.key.split("/")
    split = None
    domain = ""
    has_split_name = False
    rest = []
    for folder in folders:
        its_split, word = read(folder)
        its_domain = domain_of.get(word, "")
        is_known = its_domain or (its_split and not word)
        if is_known and not (its_split and split) and not (its_domain and domain):
            split = split or its_split
            domain = domain or its_domain
            has_split_name |= bool(its_split and its_domain)
        else:
            if folder.lower().endswith(SHARD_SUFFIXES):
                split = split or split_of_shard(Path(), folder)
            rest.append(folder)
    stem = unicodedata.normalize("NFC", posixpath.splitext(name)[0])
    return _Place(split, domain, "/".join([*rest, stem]), has_split_name)


def _side(listing: Listing, places: dict[File, _Place], domain: str) -> Listing:
    """The listing of one domain. What is skipped in the whole listing is told once, with A."""
    files: list[File] = []
    side = Listing(listing.sources, files, fingerprint=listing.fingerprint)
    if domain == "a":
        side.skipped += listing.skipped
        side.notes += listing.notes
    splits = {place.split for place in places.values() if domain in place.domains}
    has_training_files = bool(splits & {"train", None})
    for file, place in places.items():
        if not place.domains and domain == "a":
            side.skipped.append(Skipped(listing.path(file), "outside the folders of A and B"))
        if domain not in place.domains:
            continue
        if place.split is None and "train" in splits:
            if domain == place.domains[0]:
                side.skipped.append(Skipped(listing.path(file), OUTSIDE_THE_SPLITS))
            continue
        split = place.split if place.split and has_training_files else "train"
        name = re.sub(rf"[-_][{domain}{domain.upper()}]$", "", place.name)  # as in 12_A.jpg
        files.append(replace(file, split=split, label=f"{split}/{name}"))
    return side


def list_domains(sources: Sequence[Source]) -> Listing:
    """List images for `find_sides`. A domain that is named as one may well be our own results."""
    listing = list_images(sources, splits=False)
    if any(entry.reason == OUR_OUTPUT for entry in listing.skipped):
        whole = list_images(sources, splits=False, results=True)
        return whole if find_sides(whole, "auto").is_named else listing
    return listing
