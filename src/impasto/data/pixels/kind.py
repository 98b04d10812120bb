"""What the kinds of data that are made of pictures share."""

from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from impasto.core.batches import DatasetBatches
from impasto.core.errors import UserError, listed
from impasto.core.measurements import Values
from impasto.core.settings import Settings, Tree
from impasto.core.specs import Budget, DataSpec
from impasto.data.kind import DataKind, DataRequest, StoredData
from impasto.data.pixels.cache import Cache
from impasto.data.pixels.settings import DataSettings, format_size
from impasto.io.reading.decoding import CHANNEL_NAMES
from impasto.sizing.rule import Ladder
from impasto.storage.atomic import Damaged

S = TypeVar("S", bound=DataSettings)

SMALLEST_DEFAULT_SIDE = 64
# Four times the pixels need four times the work on each example, and four times the examples.
_LARGEST_SIDE = Ladder({1e14 * 16**n: SMALLEST_DEFAULT_SIDE * 2**n for n in range(5)})


@dataclass
class Pictures(DataKind):
    """Pictures from files, decoded into caches; or from a PyTorch dataset, which has none."""

    Settings: ClassVar[type[Settings]] = DataSettings
    adjustable: ClassVar[tuple[str, ...]] = ("flip", "cache")  # a cache changes no batch
    automatic: ClassVar[tuple[str, ...]] = ("size", "channels")

    @classmethod
    def settings_of(cls, spec: Any) -> Tree:
        data: Tree = {"size": format_size((spec.height, spec.width)), "channels": spec.channels}
        if spec.values:
            data["axes"] = spec.values.axes
        return {"data": data}

    @classmethod
    def describe(cls, spec: Any) -> dict[str, str]:
        return {"images": f"{spec.height}x{spec.width}, {channel_name(spec.channels, spec.values)}"}


def channel_name(count: int, values: Values | None = None) -> str:
    if values is not None:
        name = channel_name(count) if count == 1 or values.file.rgb else f"{count} channels"
        return f"{name} of {values.file.dtype}"
    return CHANNEL_NAMES.get(count, f"{count} channels")


def largest_side(budget: Budget, request: DataRequest | None = None) -> int:
    """The size that larger images are brought down to, unless the user gives one."""
    return (request and request.largest_side(budget)) or _LARGEST_SIDE.at(budget)


def is_shrunk(cache: Cache | None, spec: DataSpec) -> bool:
    """Whether some files have a good deal more pixels on both sides than training sees."""
    height, width = cache.sizes[-1] if cache and cache.sizes else (0, 0)
    return min(height / spec.height, width / spec.width) > 1.1


def with_reading(spec: DataSpec, settings: DataSettings) -> DataSpec:
    """Record how files became images, so that inference can read its own alike."""
    return spec.model_copy(update=settings.model_dump(include={"fit", "background"}))


def reading_like(settings: S, *values: Values | None) -> S:
    """The settings by which files are read for a model that has these values."""
    return settings.model_copy(update={"normalize": "bounded" if any(values) else "none"})


def stored_caches(request: DataRequest, stored: StoredData, *keys: str) -> list[Cache]:
    """The caches that a run has recorded under these keys; none if it reads a PyTorch dataset."""
    if stored.roots and request.dataset is not None:
        raise UserError(
            f"This run reads {listed(stored.roots)}, not a dataset. Choose a new folder."
        )
    if not stored.roots:
        if request.dataset is None or len(DatasetBatches(request.dataset)) != stored.items:
            raise UserError(
                f"This run was trained on a PyTorch dataset of {stored.items} items. Pass the same "
                "one again: impasto.resume(run, data=dataset)."
            )
        return []
    try:
        return [Cache.from_json(stored.record[key]) for key in keys]
    except (KeyError, TypeError, ValueError) as error:
        raise Damaged.file(stored.run / "data.json") from error
