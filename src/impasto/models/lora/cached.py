"""Training batches of latents and text vectors, which the base's encoders make only once."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from impasto.core.batches import Batches, Indices, Seeds
from impasto.core.notices import notice
from impasto.core.progress import with_progress
from impasto.data.images.buckets import Shaped
from impasto.data.pixels.ragged import Ragged, table_of
from impasto.models.lora.encoders import BasePrompts, VaeCodec, as_text
from impasto.storage.atomic import written_aside
from impasto.storage.cache import build_once

_FLOAT = np.dtype("<f4")


class Encoded(Batches):
    """A batch has `groups`, one for each shape: its `rows` (b,) and `moments` (b, 2, D, h, w).

    It also has the `text` of all rows, their `caption`s, and their `origins` (B, 4).
    """

    def __init__(
        self, pictures: Shaped, codec: VaeCodec, prompts: BasePrompts, *, trains: bool
    ) -> None:
        self.pictures = pictures
        self.width = codec.shape[0]
        self.views = 2 if trains and pictures.images.settings.flip else 1
        self.prompt = prompts.texts(None)[0]
        captions = (text for texts in pictures.captions or [[self.prompt]] for text in texts)
        self.texts = {text: row for row, text in enumerate(dict.fromkeys(captions))}
        maker = codec.base.fingerprint, prompts.place.device.type
        self.paths = (
            self._built(
                (*maker, self.views, pictures.images.rows.tolist()),
                self._latents(codec, prompts.place.device),
            ),
            self._built((*maker, "in pieces", *self.texts), self._vectors(prompts)),
        )
        _ = self._files  # now, so that the run outlives them

    def _built(self, request: object, arrays: Iterable[Tensor]) -> Path:
        """A `Ragged` file of arrays (H, W, C). Under the pixels' own key, it expires with them."""
        key = hashlib.sha256(ascii(request).encode()).hexdigest()
        pixels = self.pictures.images.path
        path = pixels.with_suffix(f".{key[:32]}.encoded")

        def build() -> None:
            sizes = []
            with written_aside(path) as aside, aside.open("wb") as file:
                for array in arrays:
                    file.write(array.cpu().numpy().astype(_FLOAT).tobytes())
                    sizes.append(array.shape[:2])
                file.write(table_of(sizes))

        build_once(pixels.stem, path.is_file, build)
        return path

    def _latents(self, codec: VaeCodec, device: torch.device) -> Iterator[Tensor]:
        notice(f"Encoding {len(self):,} images. Their latents are kept for later runs.")
        with codec.base.visiting("vae", device):
            for index in with_progress(range(len(self)), "Encoding"):
                image = 2 * self.pictures.picture(index).to(device) - 1
                moments = codec.moments(torch.cat([image, image.flip(3)][: self.views]))
                yield moments.flatten(0, 2).permute(1, 2, 0)

    def _vectors(self, prompts: BasePrompts) -> Iterator[Tensor]:
        for sentence, words in prompts.encoded(list(self.texts)):
            yield from (sentence[None, :, None], words[:, :, None])

    @cached_property
    def _files(self) -> tuple[Ragged, Ragged]:
        latents = Ragged(self.paths[0], len(self), math.prod((self.views, 2, self.width)), _FLOAT)
        return latents, Ragged(self.paths[1], 2 * len(self.texts), 1, _FLOAT)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_files"}

    def __len__(self) -> int:
        return len(self.pictures)

    def order(self, seed: int, positions: range) -> tuple[Indices, Seeds]:
        return self.pictures.order(seed, positions)

    def batch(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        latents, vectors = self._files
        flips, captions = self.pictures.choices(indices, seeds)
        captions = captions or [self.prompt] * len(indices)
        shapes: dict[tuple[int, ...], dict[int, NDArray[Any]]] = {}
        for row, (index, flip) in enumerate(zip(indices, flips, strict=True)):
            array = latents[index]
            views = array.transpose(2, 0, 1).reshape(self.views, 2, self.width, *array.shape[:2])
            shapes.setdefault(array.shape, {})[row] = views[int(flip) % self.views]
        groups = [
            {"rows": torch.tensor(list(group)), "moments": _tensor(list(group.values()))}
            for group in shapes.values()
        ]
        rows = [2 * self.texts[caption] for caption in captions]
        text = as_text(
            [(_tensor(vectors[row][0, :, 0]), _tensor(vectors[row + 1][:, :, 0])) for row in rows]
        )
        origins = _origins(self.pictures, indices)
        return {"groups": groups, "text": text, "caption": captions, "origins": origins}


class Blank(Batches):
    """Batches of the form of `Encoded`'s, but of zeros: a dry run has no encoders to fill them."""

    def __init__(self, pictures: Shaped, codec: VaeCodec) -> None:
        self.pictures = pictures
        self.shape = codec.shape
        first = codec.base.settings("text_encoder")
        last = codec.base.settings("text_encoder_2")
        self.sentence_width = last["projection_dim"] if last else first["hidden_size"]
        width = first["hidden_size"] + last.get("hidden_size", 0)
        self.words_shape = first["max_position_embeddings"], width

    def __len__(self) -> int:
        return len(self.pictures)

    def batch(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        count = len(indices)
        group = {"rows": torch.arange(count), "moments": torch.zeros(count, 2, *self.shape)}
        text = {
            "sentence": torch.zeros(count, self.sentence_width),
            "words": torch.zeros(count, *self.words_shape),
        }
        return {"groups": [group], "text": text, "origins": torch.zeros(count, 4)}


def _origins(pictures: Shaped, indices: Indices) -> Tensor:
    """Each picture's height and width in its file, and the top and left of its crop: (B, 4).

    As in Podell et al. 2023, the crop is counted in the pixels of the picture once it is resized.
    """
    rows = []
    for index in indices:
        height, width = pictures.original_sizes[index]
        kept_height, kept_width = pictures.sizes[index]
        top = left = 0
        if pictures.images.settings.fit == "crop":
            scale = max(kept_height / height, kept_width / width)
            top = round((height * scale - kept_height) / 2)
            left = round((width * scale - kept_width) / 2)
        rows.append((height, width, top, left))
    return torch.tensor(rows, dtype=torch.float32)


def _tensor(arrays: ArrayLike) -> Tensor:
    return torch.from_numpy(np.array(arrays, np.float32, order="C"))
