"""What `check` finds in a folder of data, with some of its pictures."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import impasto
from impasto.core.errors import UserError
from impasto.data.kind import Findings
from impasto.data.pixels.files import list_roots
from impasto.data.sources import open_source
from impasto.web.pictures import embedded, view_in
from impasto.web.places import Place, Places

_PICTURES_SHOWN = 12
_SIDE = 320


@dataclass(frozen=True)
class Dataset:
    place: Place
    findings: Findings
    pictures: list[tuple[str, str]]
    """The name and the `src` of some, evenly spread over the data."""

    @property
    def holds_pictures(self) -> bool:
        return "sizes" in self.findings

    @property
    def facts(self) -> dict[str, str]:
        """The table of `check`, without the size of training: that follows from the time."""
        return {name: text for name, text in self.findings.table.items() if name != "read as"}

    @property
    def remarks(self) -> list[str]:
        return [line.strip() for line in self.findings.lines]


class Datasets:
    def __init__(self, places: Places) -> None:
        self._places = places
        self._checked = lru_cache(8)(_checked)

    def at(self, address: str) -> Dataset:
        """Check the data that a request names, unless that was done and it has not changed."""
        place = self._places.at(address)
        self._places.require_no_link_out(place)
        return self._checked(place, open_source(place.path).fingerprint())


def _checked(place: Place, _fingerprint: str) -> Dataset:
    findings = impasto.check(place.path)
    return Dataset(place, findings, _some_pictures(place.path) if "sizes" in findings else [])


def _some_pictures(path: Path) -> list[tuple[str, str]]:
    pictures = []
    with suppress(UserError):  # arrays of pictures, as in HDF5, are listed in another way
        listing = list_roots([path], splits=False)
        count = min(_PICTURES_SHOWN, len(listing.files))
        for number in range(count):
            file = listing.files[number * len(listing.files) // count]
            with suppress(UserError):  # `check` has named it
                view = view_in(listing.sources[file.source], file.name, _SIDE)
                pictures.append((file.name, embedded(view)))
    return pictures
