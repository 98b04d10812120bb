"""Noisy pictures as a run's data: each its own target, or with a second exposure as that."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from impasto.core.batches import DatasetBatches, Indices, Seeds
from impasto.core.errors import UserError
from impasto.core.settings import Tree, validate
from impasto.data.kind import DataRequest, Findings, StoredData, TrainingData
from impasto.data.pairs.batches import Paired, Unpaired
from impasto.data.pairs.kind import Pairs, list_sides
from impasto.data.pairs.noise import WHOLE_LINE, Reach, reach_of_noise
from impasto.data.pairs.settings import DomainSettings, Neighbours
from impasto.data.pairs.spec import Domains, PairSpec
from impasto.data.pixels.patches import Patches
from impasto.data.pixels.settings import format_size


class NoisySettings(DomainSettings):
    """Resizing would mix the noise of neighbouring pixels, so training always sees patches."""

    size: Literal["auto"] = "auto"
    margin: Literal[0] = 0
    normalize: Literal["linear", "none"] = "linear"
    flip: bool = True
    input: Literal["auto", "same"] | None = "auto"  # type: ignore[assignment]
    """same takes each picture as its own target, and null takes B for A. auto takes B if the files
    are named as pairs, and show the same."""
    noise_reach: Literal["auto", 0, 1, 2] = "auto"
    """The pixels on each side that share a pixel's noise. auto measures that."""
    neighbours: Neighbours = "auto"
    """Slices or frames that the model also reads, on each side. auto is two, or one if they are
    far apart."""

    def model_post_init(self, context: object) -> None:
        if self.patch == "none" or self.turns or not self.flip:
            raise ValueError(
                "A denoiser cuts and turns its own patches. Leave patch, flip and turns out"
            )
        if self.input == "same" and (self.reverse or self.layout != "auto"):
            raise ValueError("reverse and layout are for pairs. Leave data.input out")

    @property
    def keeps_scale(self) -> bool:
        return True


class Noisy(Pairs):
    Settings = NoisySettings
    automatic = (*Pairs.automatic, "input")
    example = PairSpec(
        channels=1, height=64, width=64, domains=Domains(channels_b=1, paired=True, input="same")
    )
    other_examples = ()

    @classmethod
    def prepare(cls, request: DataRequest) -> Self:
        settings = request.settings
        if settings.input != "same" and (settings.input is None or _are_named_as_pairs(request)):
            data = super().prepare(_with_input(request, None))
            is_declared = settings.input is None or settings.layout != "auto" or not request.roots
            if is_declared or data.spec.domains.alike:
                if settings.noise_reach != "auto":
                    raise UserError("With pairs, no pixel is hidden. Leave data.noise_reach out.")
                data.chosen = {"data": {"input": None}}
                data.note("Each B is the target for its A. data.input=same takes them as one set.")
                return data
        request = _with_input(request, "same")
        data = super().prepare(request)
        if settings.noise_reach == "auto":
            reach = reach_of_noise(data.some_examples(request)["a"], data.spec.channels)
            data.note(*_notes_on(reach), noise_reach=tuple(reach))
        else:
            data.note(noise_reach=(0, settings.noise_reach, settings.noise_reach))
        return data

    def examples(self, request: DataRequest) -> TrainingData:
        """With too few files to hold any out, the last eighth of each picture's rows is."""
        data = super().examples(request)
        if data.validation or not (self.caches and request.settings.holdout):
            return data

        def band(side: Any, start: int, stop: int) -> Patches:
            patches = side if isinstance(side, Patches) else side.targets
            return Patches(_Band(patches.pictures, start, stop), patches.cells, request.settings)

        sides = data.train.sides.values()
        held_out = Unpaired(*(band(side, 7, 8) for side in sides), held_out=True)
        return TrainingData(data.spec, Paired(*(band(side, 0, 7) for side in sides)), held_out)

    @classmethod
    def held_out(
        cls, request: DataRequest, spec: PairSpec, stored: StoredData | None
    ) -> TrainingData:
        if not _are_named_as_pairs(request):
            raise UserError(
                "A denoiser is scored against clean pictures, and this data has none. Name a "
                "folder with testA/ and testB/; or look at the run's report."
            )
        if stored and stored.roots != request.roots and spec.domains.input:
            stored = None  # its files are all inputs, whatever they are named here
        return super().held_out(_with_input(request, None), spec, stored)

    @classmethod
    def settings_of(cls, spec: PairSpec) -> Tree:
        data = super().settings_of(spec)["data"]
        return {"data": data | {"size": "auto", "patch": format_size((spec.height, spec.width))}}

    @classmethod
    def check(cls, roots: tuple[str, ...], data: Tree, **options: Any) -> Findings:
        prepared = cls.prepare(DataRequest(roots, validate(NoisySettings, data)))
        findings = super().check(roots, data | {"input": prepared.spec.domains.input}, **options)
        findings["notes"] = list(dict.fromkeys([*findings["notes"], *prepared.notes]))
        return findings


class _Band:
    """Some eighths of the rows of each picture, for `Patches`."""

    def __init__(self, pictures: Any, start: int, stop: int) -> None:
        self.pictures, self.levels = pictures, pictures.levels
        self._rows = pictures.shapes[:, :1] * [start, stop] // 8
        self._rows[:, 1] = self._rows.max(1).clip(1)
        self.shapes = np.hstack([np.diff(self._rows), pictures.shapes[:, 1:]])

    def __len__(self) -> int:
        return len(self.pictures)

    def arrays(self, indices: Indices, seeds: Seeds | None) -> list["_Rows"]:
        each = zip(self.pictures.arrays(indices, seeds), self._rows[indices].tolist(), strict=True)
        return [_Rows(picture, start, stop) for picture, (start, stop) in each]


class _Rows:
    """Some rows of a picture (H, W, C), which need not be an array until a window is cut."""

    def __init__(self, picture: Any, start: int, stop: int) -> None:
        self.picture, self.start, self.shape = picture, start, (stop - start, *picture.shape[1:])

    def __getitem__(self, window: tuple[slice, slice]) -> Any:
        rows, columns = window
        return self.picture[self.start + rows.start : self.start + rows.stop, columns]


def _with_input(request: DataRequest, input: str | None) -> DataRequest:
    return replace(request, settings=request.settings.model_copy(update={"input": input}))


def _are_named_as_pairs(request: DataRequest) -> bool:
    """Whether the files have partners; or the items of a dataset are two pictures each."""
    if not request.roots:
        (item,) = DatasetBatches(request.dataset).items(np.zeros(1, np.int64))
        if isinstance(item, Mapping):
            return "image" not in item
        return isinstance(item, tuple | list) and len(item) == 2 and np.ndim(item[1]) >= 2
    settings = _with_input(request, None).settings
    try:
        return settings.layout != "auto" or list_sides(request.roots, settings).layout == "matched"
    except UserError:  # they are no pairs; reading them as one set will name any other fault
        return False


def _notes_on(reach: Reach) -> list[str]:
    spans = [
        f"along whole {name}" if far == WHOLE_LINE else f"over {2 * far + 1} pixels of its {name}"
        for name, far in (("columns", reach.rows), ("rows", reach.columns))
        if far
    ]
    if reach.slices:
        spans.append("from one slice to the next")
    if not spans:
        return []
    return [f"The noise is correlated {' and '.join(spans)}. Training hides all of that at once."]
