"""Batches of two domains: {"a": (B, C, H, W), "b": (B, C', H, W)}, in about [-1, 1]."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from impasto.core.batches import Batches, Indices, PackedBatches, Seeds, uniforms, unpacked
from impasto.core.errors import UserError
from impasto.core.specs import DataSpec
from impasto.data.kind import TrainingData
from impasto.data.pairs.cuts import Cut, are_alike
from impasto.data.pairs.levelled import Levelled
from impasto.data.pairs.made import Made, form_of_input
from impasto.data.pairs.neighbours import WithNeighbours
from impasto.data.pairs.settings import DomainSettings
from impasto.data.pairs.spec import Domains, PairSpec
from impasto.data.pairs.splits import split_rows
from impasto.data.pixels.batches import CachedImages
from impasto.data.pixels.cache import Cache
from impasto.data.pixels.kind import with_reading
from impasto.data.pixels.patches import Patches

_PREVIEWED = 10
_COMPARED = 5


class Paired(PackedBatches):
    """Batches of aligned pairs. A and B get the same seeds, and so one crop and one flip."""

    def __init__(self, a: Batches, b: Batches) -> None:
        self.sides = {"a": a, "b": b}
        self.blocks = a.blocks

    def __len__(self) -> int:
        return len(self.sides["a"])

    def packed(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        inputs = self.sides["a"]
        targets = self.sides["b"].packed(indices, seeds)["image"]
        if not isinstance(inputs, Made):
            return {"a": inputs.packed(indices, seeds)["image"], "b": targets}
        if str(inputs.settings.input) == "same":
            return {"a": targets, "b": targets}
        return {"a": inputs.from_targets(unpacked(targets), indices, seeds), "b": targets}


class Unpaired(PackedBatches):
    """Batches of unrelated pictures from A and B.

    An epoch passes once over the larger domain, beside random pictures of the other. Held out,
    it is as long as the smaller one, so that no picture counts twice, but fills a preview.
    """

    def __init__(self, a: Batches, b: Batches, *, held_out: bool = False) -> None:
        self.sides = {"a": a, "b": b}
        fewer, more = sorted((len(a), len(b)))
        self._length = max(fewer, min(more, _PREVIEWED)) if held_out else more
        self._drawn = "b" if len(b) <= len(a) else "a"
        larger = a if self._drawn == "b" else b
        self.blocks = None if held_out else larger.blocks

    def __len__(self) -> int:
        return self._length

    def packed(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        batch = {}
        for key, side in self.sides.items():
            rows = indices * len(side) // self._length
            its_seeds = seeds
            if seeds is not None and key == self._drawn:
                row, seed = uniforms(seeds, "partner", 2).T
                rows = (row * len(side)).astype(np.int64)
                its_seeds = (seed * 2**53).astype(np.uint64)
            batch[key] = side.packed(rows, its_seeds)["image"]
        return batch


def described(
    a: DataSpec, b: DataSpec, settings: DomainSettings, cut: Cut, *, is_large: bool, **fields: Any
) -> PairSpec:
    """Describe two domains: each on its own, and how they are read. `fields` are of `Domains`.

    `is_large` says that the pictures have a good deal more pixels than an example.
    """
    channels = a.channels
    values = a.values
    if settings.input:
        channels, values = form_of_input(settings.input, b.channels, b.values)
        if settings.channels not in ("auto", channels):
            raise UserError(
                f"With data.input={settings.input}, A has {channels} channels. Leave data.channels "
                "out: those of the pictures are data.channels_b."
            )
    if settings.turns and b.height != b.width:
        raise UserError(
            f"Pictures of {b.height}x{b.width} cannot be turned. Give a square data.patch or "
            "data.size, or leave data.turns out."
        )
    domains = Domains(
        channels_b=b.channels,
        values_b=b.values,
        swapped=settings.reverse,
        margin=settings.margin,
        fit=settings.fit,
        patches=cut.patch is not None,
        # Noise and blur were added at the size of training, and are undone pixel by pixel.
        shrunk=is_large and cut.patch is None and cut.factor == 1 and settings.input != "noisy",
        factor=cut.factor,
        input=settings.input,
        **fields,
    )
    as_a = with_reading(b, settings).model_copy(update={"channels": channels, "values": values})
    return PairSpec(**dict(as_a), domains=domains)


def as_examples(
    a: Any, b: Any, spec: PairSpec, settings: DomainSettings
) -> tuple[Batches, Batches]:
    """From the pictures of A and of B to what the model trains on."""
    size = spec.shape[1:]
    factor = spec.domains.factor
    if spec.domains.levelled and len(b):
        b = Levelled(a, b)
    if spec.domains.neighbours:
        a = WithNeighbours(a, spec.domains.neighbours)
    if spec.domains.patches:
        inputs = a if factor > 1 and not settings.input else None
        b = Patches(b, size, settings, factor=factor, inputs=inputs)
        a = Patches(a, size, settings, factor=factor, enlarges=True)
    if settings.input and not spec.domains.neighbours:
        a = Made(b, spec, settings)
    return a, b


def line_up(a: Cache, b: Cache) -> bool:
    """Whether namesakes have as many slices and, if they keep their sizes, the same size."""

    def forms(cache: Cache) -> dict[str | None, list[Any]]:
        frames = cache.frames or [1] * len(cache.files)
        shapes = cache.shapes or [()] * len(cache.files)
        each = zip(cache.files, frames, shapes, strict=True)
        return {file.label: [count, *shape] for file, count, shape in each}

    if not (a.frames or b.frames or a.shapes):
        return True
    theirs = forms(b)
    return all(theirs.get(label, form) == form for label, form in forms(a).items())


def is_restoration(
    a: Cache, b: Cache, rows_a: Sequence[int], rows_b: Sequence[int], settings: DomainSettings
) -> bool:
    """Whether a few of the pairs in these rows show that B is a cleaner copy of A."""
    first = CachedImages(a, rows_a, None, settings)
    second = CachedImages(b, rows_b, None, settings)
    numbers = np.arange(len(first))[:: 1 + len(first) // _COMPARED, None]
    return are_alike((first.read(number)[0], second.read(number)[0]) for number in numbers)


def from_caches(
    a: Cache,
    b: Cache,
    spec: PairSpec,
    settings: DomainSettings,
    *,
    in_pairs: bool,
    trains: bool = True,
) -> TrainingData:
    """Split two caches into batches. Without `in_pairs`, only held-out ones stay paired."""
    paired = spec.domains.paired
    (train_a, held_a), (train_b, held_b) = split_rows(
        a.files, b.files, settings.holdout, paired=paired, in_pairs=in_pairs
    )
    if paired and trains and not (train_a and train_b):
        raise UserError("No training picture has a partner that can be read. Mend the pairs.")

    def images(rows_a: Sequence[int], rows_b: Sequence[int]) -> tuple[Batches, Batches]:
        first = CachedImages(a, rows_a, None, settings, spec.values_of("a"))
        second = CachedImages(b, rows_b, None, settings, spec.values_of("b"))
        return as_examples(first, second, spec, settings)

    train = (Paired if in_pairs else Unpaired)(*images(train_a, train_b))
    held_out = Unpaired(*images(held_a or train_a, held_b or train_b), held_out=True)
    return TrainingData(spec, train, held_out if held_a or held_b else None)
