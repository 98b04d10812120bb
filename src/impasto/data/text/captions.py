"""Holds the captions of a dataset, from whichever files they came."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from impasto.core.errors import UserError
from impasto.core.text import tidy
from impasto.data.listing import Skipped

_COLOUR_CODE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")  # in output that was meant for a terminal

Texts = dict[str, list[str]]
"""For each image's id, its captions."""


@dataclass
class Captions:
    """Each image's captions or sentence vectors, by its id."""

    texts: Texts = field(default_factory=dict)
    vectors: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    """(K, D) for an image, if they came with the data."""
    found_in: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    """Pictures that are named, but are not there."""
    guides: set[str] = field(default_factory=set)
    """The images that a table names beside the described ones, such as ControlNet's hints."""

    def add(self, image: str, texts: Iterable[str]) -> None:
        joined = list(dict.fromkeys([*self.texts.get(image, ()), *texts]))
        if joined:
            self.texts[image] = joined

    def add_vectors(self, image: str, vectors: NDArray[np.float32], texts: Sequence[str]) -> None:
        width = next(iter(self.vectors.values()), vectors).shape[1]
        if vectors.shape[1] != width or not np.isfinite(vectors).all():
            raise UserError(
                f"The sentence vectors of {image} are not {width} finite numbers each, as those "
                "before them are. Compute all with one encoder."
            )
        self.vectors[image] = vectors
        if texts:
            self.texts[image] = list(texts)

    def __contains__(self, image: str) -> bool:
        return image in self.texts or image in self.vectors

    def uncaptioned_guides(self) -> set[str]:
        """The `guides` that have no caption of their own, and so are no pictures to train on."""
        return {image for image in self.guides if image not in self}

    def names_of_vectors(self) -> Texts:
        """A name for each vector: its caption, if the image has one for each; or else a number."""
        names = {}
        for number, (image, vectors) in enumerate(self.vectors.items()):
            numbered = [f"image {number}, vector {row}" for row in range(len(vectors))]
            texts = self.texts.get(image, [])
            names[image] = texts if len(texts) == len(vectors) else numbered
        return names


def texts_in(value: object) -> list[str]:
    """The captions in a cell or a field, which may hold one, several or none."""
    texts = []
    waiting = [value]
    while waiting:  # not by recursion, as a file decides how deep this goes
        part = waiting.pop()
        if isinstance(part, dict):  # as in Karpathy's splits of COCO and Flickr
            waiting.append(part.get("raw"))
        elif isinstance(part, list | tuple):
            waiting += reversed(part)
        elif isinstance(part, str):
            texts.append(tidy(_COLOUR_CODE.sub("", part)))
    return [text for text in texts if text]
