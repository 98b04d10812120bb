"""The contract of a kind of data: all that a run or a command asks of images, pairs or MIDI."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

from impasto.core import catalog, settings
from impasto.core.errors import UserError, listed
from impasto.core.recipe import Recipe
from impasto.core.settings import Tree, validate
from impasto.core.specs import Budget, DataSpec
from impasto.core.text import TextSettings


@dataclass(frozen=True)
class DataRequest:
    """Where the data is, and how it is to be read."""

    roots: tuple[str, ...]
    """Absolute paths; none for a PyTorch dataset."""
    settings: Any
    """The `data` section, as the kind's own `Settings`."""
    dataset: Any = None
    condition: str = "auto"
    text: TextSettings | None = None
    """None if the recipe cannot read captions."""
    budget: Callable[[int], Budget] = lambda items: Budget(0, "cpu", items)
    """The run's budget, given the number of examples."""
    init: DataSpec | None = None
    """The data of the model that the run starts from."""
    largest_side: Callable[[Budget], int | None] = lambda budget: None
    """The recipe's own limit on the side of pictures, if it has one."""
    column: str | None = None
    """The metadata's column of captions, for a recipe that encodes them itself."""
    frozen: DataSpec | None = None
    """The data of a tokenizer or a teacher, whose scale of values the run must keep."""


@dataclass(frozen=True)
class StoredData:
    """What a run folder knows of its data."""

    run: Path
    spec: DataSpec
    items: int
    roots: tuple[str, ...]
    record: Tree
    """data.json, with all that `DataKind.record` gave."""
    settings: Tree
    """config.yaml."""


@dataclass
class TrainingData:
    """The examples of a run: `Batches`, or any indexable PyTorch dataset."""

    spec: DataSpec
    train: Any
    validation: Any = None
    split: str = ""
    """For `eval`: which part of the data `validation` is, in words."""


class Findings(dict[str, Any]):
    """What `check` returns. `table` and `lines` say the same in words."""

    table: dict[str, str]
    partly_skipped: Sequence[str] = ()
    """Lines on what is left out of files that are used."""
    has_some_captions = False
    """Whether any picture has one. `captions` lists them only if they are enough to train on."""

    @property
    def lines(self) -> list[str]:
        skipped = [f"{entry['path']}: {entry['reason']}" for entry in self["skipped"]]
        return [*(f"  {line}" for line in (*skipped, *self.partly_skipped)), *self["notes"]]


@dataclass
class DataKind:
    """A kind of data. An instance is one dataset of that kind, prepared for a run.

    The main process prepares it and sends it to the others, so it must survive pickling. A kind
    needs only `prepare` and `open`; with a `record`, a resume notices data that has changed.
    Its methods get a `spec` of the class that it gives.
    """

    Settings: ClassVar[type[settings.Settings]] = settings.Settings
    """The `data` section of the settings."""
    adjustable: ClassVar[tuple[str, ...]] = ()
    """The keys of that section that may change on a resume."""
    automatic: ClassVar[tuple[str, ...]] = ()
    """The keys whose `auto` is decided at the first start, by `settings_of`."""
    example: ClassVar[DataSpec] = DataSpec(channels=3, height=64, width=64, classes=("a", "b"))
    """Stands for the data while the settings are checked, before any file is read."""
    other_examples: ClassVar[tuple[DataSpec, ...]] = ()
    """Stand-ins for other data, to which a recipe may give other defaults."""

    spec: DataSpec
    items: int
    """How many examples there are."""
    skipped: Sequence[tuple[str, str]] = field(default=(), kw_only=True)
    """The files that are left out, each with its reason. `check` and `train` name them."""
    notes: Sequence[str] = field(default=(), kw_only=True)
    """What reading has left out or changed, each with the files' names and a way out."""
    chosen: Tree = field(default_factory=dict, kw_only=True)
    """Settings that preparing has decided, beyond those of `settings_of`."""

    @classmethod
    def prepare(cls, request: DataRequest) -> Self:
        """Read the data for a new run."""
        raise NotImplementedError

    def open(self, request: DataRequest) -> TrainingData:
        """Give the examples. Every process calls it."""
        raise NotImplementedError

    def is_held_back(self) -> bool:
        """Whether the examples were shrunk, so that a larger budget would buy more detail."""
        return False

    def record(self) -> Tree:
        """What data.json should keep, in JSON's types, to recognise the data on a resume."""
        return {}

    def save(self, run: Path) -> None:
        """Write any files of its own into the run folder."""

    def start(self, recipe: Recipe, data: TrainingData) -> None:
        """Hand a new recipe what it needs of the opened data besides batches."""

    @classmethod
    def reopen(cls, request: DataRequest, stored: StoredData) -> Self:
        """Get back the data that a run began with. `request.roots` may be a new place."""
        data = cls.prepare(request)
        is_same = all(stored.record.get(key) == value for key, value in data.record().items())
        if not is_same or data.items != stored.items:
            raise UserError(
                f"This run was trained on other data than {listed(request.roots) or 'this'}. Name "
                "its own data; or choose a new --out, with train.init=RUN to fine-tune."
            )
        data.spec = stored.spec
        return data

    @classmethod
    def held_out(cls, request: DataRequest, spec: Any, stored: StoredData | None) -> TrainingData:
        """Read data for `eval` as the model's own was read. `stored` is its run's, if any."""
        raise UserError(f"There are no scores for {spec.kind} data. `impasto info` has the best.")

    @classmethod
    def claims(cls, names: Sequence[str]) -> bool:
        """Whether `check` should take files of these names for this kind, and not for images."""
        return False

    @classmethod
    def check(cls, roots: tuple[str, ...], data: Tree, **options: Any) -> Findings:
        """Read every file as training would with the settings `data`, and write nothing."""
        prepared = cls.prepare(DataRequest(roots, validate(cls.Settings, data | options)))
        skipped = [{"path": path, "reason": reason} for path, reason in prepared.skipped]
        findings = Findings(usable=prepared.items, notes=list(prepared.notes), skipped=skipped)
        findings.table = {"usable": f"{prepared.items:,} examples", **cls.describe(prepared.spec)}
        findings.table["skipped"] = f"{len(skipped):,} files"
        return findings

    @classmethod
    def settings_of(cls, spec: Any) -> Tree:
        """The settings that read data into the form `spec`."""
        return {}

    @classmethod
    def describe(cls, spec: Any) -> dict[str, str]:
        """The data's form in words, for `info`, the report and the model card."""
        return {name: str(value) for name, value in spec.details.items()}


def kind_read_by(recipe: type[Recipe]) -> type[DataKind]:
    reads: Any = recipe.reads
    return catalog.find("data", reads) if isinstance(reads, str) else reads


def kind_of(spec: DataSpec) -> type[DataKind]:
    """The kind of a model's data. One from a user's own file is not imported, and gets defaults."""
    return catalog.find("data", spec.kind) if spec.kind in catalog.names("data") else DataKind


def counted(counts: Mapping[str, int]) -> str:
    """Counts by name as one line of a table."""
    return listed([f"{name} {count:,}" for name, count in counts.items() if count], 30)
