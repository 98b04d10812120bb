"""Captions, embedded once into memory-mapped files, and batches that carry them."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from impasto.core.batches import Batches, Indices, PackedBatches, Seeds, uniforms
from impasto.core.specs import TextSpec
from impasto.core.text import Text
from impasto.data.pixels.batches import CachedImages
from impasto.data.text.captions import Texts
from impasto.storage.atomic import written_aside
from impasto.storage.cache import build_once, cache_folder, has_size, mapped, mark_used

Embedded = Iterable[tuple[Tensor, Tensor | None]]
"""For each text, its vector and those of its words."""

_SPREAD_OF_BLENDS = 10


class Embeddings:
    """The vectors of a run's captions. Equal captions share a row, unless the data has vectors."""

    def __init__(self, spec: TextSpec, texts: Texts, origin: str) -> None:
        """`origin` tells apart whatever makes the vectors."""
        self.spec = spec
        self.rows_of: dict[str, list[int]] = {}
        index: dict[object, int] = {}
        self.texts: list[str] = []
        for image, captions in texts.items():
            for number, text in enumerate(captions):
                row = index.setdefault(text if spec.encoder else (image, number), len(index))
                self.rows_of.setdefault(image, []).append(row)
                if row == len(self.texts):
                    self.texts.append(text)
        key = hashlib.sha256(repr((origin, spec.max_words, self.texts)).encode()).hexdigest()[:32]
        self._sentences, self._words, self._ends = (
            cache_folder() / f"{key}.{kind}" for kind in ("sentences", "words", "ends")
        )

    def fill(self, embed: Callable[[Sequence[str]], Embedded]) -> None:
        """Embed the captions into the cache, unless they are there."""
        build_once(self._sentences.stem, self._is_whole, lambda: self._write(embed(self.texts)))
        mark_used(self._sentences)

    def _write(self, embedded: Embedded) -> None:
        with ExitStack() as stack:
            ends, sentences, words = (
                stack.enter_context(stack.enter_context(written_aside(path)).open("wb"))
                for path in (self._ends, self._sentences, self._words)
            )
            for sentence, its_words in embedded:
                sentences.write(sentence.numpy().astype("<f4").tobytes())
                if self.spec.word_width and its_words is not None:
                    words.write(its_words[: self.spec.max_words].numpy().astype("<f2").tobytes())
                ends.write(words.tell().to_bytes(8, "little"))

    def _is_whole(self) -> bool:
        return (
            has_size(self._ends, 8 * len(self.texts))
            and has_size(self._sentences, 4 * len(self.texts) * self.spec.width)
            and has_size(self._words, int(np.fromfile(self._ends, "<i8")[-1]))
        )

    @cached_property
    def _maps(self) -> tuple[NDArray[Any], ...]:
        """Sentences; and, if there are words, those and the row at which each caption's begin."""
        sentences = mapped(self._sentences, "<f4").reshape(-1, self.spec.width)
        width = self.spec.word_width
        if not width:
            return (sentences,)
        starts = np.append(0, mapped(self._ends, "<i8")) // (2 * width)
        return sentences, mapped(self._words, "<f2").reshape(-1, width), starts

    @cached_property
    def longest(self) -> int:
        return int(np.diff(self._maps[2]).max())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_maps"}

    def sentences(self, rows: Sequence[int]) -> Tensor:
        return torch.from_numpy(np.array(self._maps[0][list(rows)]))

    def text(self, rows: Sequence[int]) -> Text:
        """Their vectors, padded to the longest caption so that compiled graphs keep a shape."""
        text: Text = {"sentence": self.sentences(rows)}
        if not self.spec.word_width:
            return text
        _, table, starts = self._maps
        words = np.zeros((len(rows), self.longest, self.spec.word_width), np.float32)
        mask = np.zeros(words.shape[:2], bool)
        for place, row in enumerate(rows):
            vectors = table[starts[row] : starts[row + 1]]
            words[place, : len(vectors)] = vectors
            mask[place, : len(vectors)] = True
        return text | {"words": torch.from_numpy(words), "mask": torch.from_numpy(mask)}


class Captioned(PackedBatches):
    """Other batches, with `text` and `caption`: each image's first, or one that its seed draws."""

    def __init__(
        self, images: Batches, ids: Sequence[str], embeddings: Embeddings, *, interpolation: bool
    ) -> None:
        self.images = images
        self.embeddings = embeddings
        self.interpolation = interpolation
        self.rows = [embeddings.rows_of[image] for image in ids]
        self.most = max(map(len, self.rows))
        self.blocks = images.blocks

    def __len__(self) -> int:
        return len(self.images)

    def packed(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        options = [self.rows[index] for index in indices]
        draws = np.zeros((len(indices), self.most))
        if seeds is not None:
            draws = uniforms(seeds, "caption", self.most)
        scores = [draw[: len(rows)] for draw, rows in zip(draws, options, strict=True)]
        chosen = [rows[draw.argmax()] for draw, rows in zip(scores, options, strict=True)]
        text = self.embeddings.text(chosen)
        if self.interpolation and seeds is not None:
            # Words cannot be blended. They stay those of the caption with the largest weight.
            for place, (draw, rows) in enumerate(zip(scores, options, strict=True)):
                weights = torch.from_numpy((_SPREAD_OF_BLENDS * draw).astype(np.float32)).softmax(0)
                text["sentence"][place] = weights @ self.embeddings.sentences(rows)
        captions = [self.embeddings.texts[row] for row in chosen]
        return {**self.images.packed(indices, seeds), "text": text, "caption": captions}


def with_pictures_as(examples: Any, swap: Callable[[CachedImages], Batches]) -> Any:
    """`examples`, with `swap` applied to their cached pictures, and any captions kept.

    A PyTorch dataset may have random transforms, and stays as it is.
    """
    if isinstance(examples, Captioned):
        examples = copy.copy(examples)
        examples.images = with_pictures_as(examples.images, swap)
    return swap(examples) if isinstance(examples, CachedImages) else examples
