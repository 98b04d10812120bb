"""kohya's folders, such as `10_zorb teapot`: a weight, and a caption for the pictures inside."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from impasto.core.errors import UserError, listed
from impasto.core.text import tidy
from impasto.data.listing import Listing

RepeatMode = Literal["auto"] | bool
"""The setting data.repeats."""

_FOLDER = re.compile(r"([0-9]{1,3})_(.*)", re.S)  # more digits are a year or a date
_REGULARISATION = re.compile(r"reg|regs|regulari[sz]ation.*|reg[-_ ].*", re.I)


class Repeated(NamedTuple):
    """What a folder's name says of its pictures."""

    weight: int
    caption: str


def repeats_in(listing: Listing, mode: RepeatMode) -> dict[str, Repeated]:
    """The weight and caption of each picture that is in such a folder, by its id."""
    if mode is False:
        return {}
    repeats = {}
    numbered, plain, parents = set(), set(), set()
    for file in listing.files:
        root = listing.sources[file.source].path
        folders = [root.name.removesuffix(".zip"), *file.name.split("/")[:-1]]
        # The root's name counts last: 1_project/ may hold 10_teapot/.
        order = list(range(1, len(folders)))
        if not root.name.startswith("0"):
            order.append(0)
        depth = next((n for n in order if _FOLDER.fullmatch(folders[n])), None)
        if depth is None:
            if file.split == "train":
                plain.add(folders[-1])
            continue
        number, _, words = folders[depth].partition("_")
        repeats[file.id] = Repeated(int(number), tidy(words))
        numbered.add(folders[depth])
        parents.add(folders[depth - 1] if depth else "")
    if not repeats:
        if mode is True:
            raise UserError(
                "data.repeats=true, but no folder is named like 10_words. Leave it out."
            )
        return {}
    if mode == "auto":
        _require_plain(numbered, plain, parents)
    if not plain and not any(repeated.weight for repeated in repeats.values()):
        raise UserError("Every folder has the weight 0. Rename one, or set data.repeats=false.")
    return repeats


def _require_plain(numbered: set[str], plain: set[str], parents: set[str]) -> None:
    """Refuse folders that kohya's trainer would read otherwise, or whose numbers may be ranks."""
    if ranks := sorted(folder for folder in numbered if folder.startswith("0")):
        doubt = f"the numbers of {listed(ranks, 3)} may only put them in order"
    elif plain:
        doubt = f"the pictures in {listed(sorted(plain), 3)} are in no such folder"
    elif len(parents) > 1 and any(map(_REGULARISATION.fullmatch, parents)):
        doubt = "some seem to be for regularisation, and would be trained on like the others"
    else:
        return
    raise UserError(
        f"Folders such as {min(numbered)} are named as kohya's are, with a weight and a caption, "
        f"but {doubt}. Set data.repeats=true to read them so, or data.repeats=false for plain "
        "folders."
    )


def in_words(repeats: Mapping[str, Repeated]) -> str:
    folders = sorted(set(repeats.values()), reverse=True)
    return listed([f'"{caption}" x{weight}' for weight, caption in folders], 4)


def weight_notes(repeats: Mapping[str, Repeated]) -> list[str]:
    """A line on the folders' weights, if they differ."""
    if len({repeated.weight for repeated in repeats.values()}) < 2:
        return []
    return [f"Weights, from the folders' names: {in_words(repeats)}."]
