"""The captions of a dataset, from wherever they were found."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from impasto.core.errors import UserError
from impasto.core.text import tidy
from impasto.data.layout import Skipped

Texts = dict[str, list[str]]
"""For each image's id, its captions."""


@dataclass
class Captions:
    texts: Texts = field(default_factory=dict)
    vectors: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    """(K, D) for the K captions of an image, if they came with the data."""
    found_in: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    """Pictures that are named, but are not there."""
    notes: list[str] = field(default_factory=list)
    has_words: bool = False
    """False if there are only vectors, whose captions are then made-up names."""

    def add(self, image: str, texts: Iterable[str]) -> None:
        known = self.texts.get(image, [])
        if image not in self.vectors and (joined := list(dict.fromkeys([*known, *texts]))):
            self.texts[image], self.has_words = joined, True

    def add_vectors(self, image: str, vectors: NDArray[np.float32], texts: Sequence[str]) -> None:
        width = next(iter(self.vectors.values()), vectors).shape[1]
        if vectors.shape[1] != width or not np.isfinite(vectors).all():
            raise UserError(
                f"The sentence vectors of {image} are not {width} finite numbers each, as those "
                "before them are. Compute all with one encoder."
            )
        is_named = len(texts) == len(vectors)
        names = (f"image {len(self.vectors)}, caption {number}" for number in range(len(vectors)))
        self.vectors[image], self.texts[image] = vectors, list(texts if is_named else names)
        self.has_words |= is_named


def texts_in(value: object) -> list[str]:
    """The captions in a cell or a field, which may hold one, several or none."""
    if isinstance(value, list | tuple):
        return [text for part in value for text in texts_in(part)]
    return [text] if isinstance(value, str) and (text := tidy(value)) else []
