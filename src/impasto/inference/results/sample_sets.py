"""Where each sample goes, and the record of what it was asked to be."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from impasto.core.errors import UserError, listed, suggestion
from impasto.core.model import Label, Model, Pictures
from impasto.inference.results.numbering import PROMPTS, TABLE, lines_of, write_lines

LAYOUTS = ("flat", "folders", "table")


class SampleRequest(NamedTuple):
    """Those options of a model's `sample` that also bear on the files. A model may lack any."""

    label: Label = None
    prompt: Any = None
    image: Pictures | None = None
    strength: float | None = None
    size: str | int | None = None
    noise: Any = None
    first: int = 0

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        return cls(**{name: options[name] for name in cls._fields if name in options})

    @property
    def varies_pictures(self) -> bool:
        """At a strength of 1, nothing of a picture stays."""
        return self.image is not None and self.strength != 1

    @property
    def has_vectors(self) -> bool:
        """Whether its prompts are sentence vectors, in place of texts."""
        return isinstance(self.prompt, Tensor | np.ndarray)


@dataclass(frozen=True)
class SampleSet:
    """A folder of samples. Sample number `i` has the `i`th of each sequence, in turn."""

    folder: Path
    layout: str
    labels: Sequence[str]
    prompts: Sequence[str]
    suffixes: Sequence[str]

    @classmethod
    def of(
        cls,
        model: Model,
        folder: Path,
        layout: str,
        request: SampleRequest,
        suffixes: Sequence[str],
    ) -> Self:
        if layout not in LAYOUTS:
            raise UserError(
                f"There is no layout {layout!r}.{suggestion(layout, LAYOUTS)} "
                f"Choose from {', '.join(LAYOUTS)}."
            )
        condition = model.asks_for()
        has_condition = request.label is not None or request.prompt is not None
        if request.varies_pictures and not has_condition and model.spec.condition != "none":
            if layout != "flat":  # the picture alone decides
                raise UserError(
                    f"Variations have no {condition} unless you give one. Add --{condition}."
                )
            return cls(folder, layout, (), (), suffixes)
        labels = []
        if condition == "label" and layout != "flat":
            rows: Any = model.request(request.label)
            labels = [model.spec.classes[row] for row in rows]
        if layout == "folders" and not _can_name_folders(labels):
            why = f"such as {listed(labels, 3)}" if labels else "as it has none"
            raise UserError(f"This model's classes cannot name folders, {why}. Use --layout table.")
        if layout == "table" and request.has_vectors:
            raise UserError("Vectors have no text for a table. Give prompts, or no --layout.")
        return cls(folder, layout, labels, _prompt_names(model, request), suffixes)

    @cached_property
    def _is_nested(self) -> bool:
        return _can_name_folders(self.labels)

    def path(self, number: int) -> Path:
        folder = self.folder
        if self._is_nested:
            folder /= _in_turn(self.labels, number)
        return folder / f"{number:04d}{_in_turn(self.suffixes, number)}"

    def describe(self, numbers: range) -> None:
        """Write the table or the list of prompts. The lines of earlier samples stay."""
        if self.layout == "table":
            rows = [json.dumps(self._row(number), ensure_ascii=False) for number in numbers]
            write_lines(self.folder / TABLE, [*lines_of(self.folder / TABLE), *rows])
        elif self.prompts:
            earlier = lines_of(self.folder / PROMPTS)[: numbers.start]
            unknown = [""] * (numbers.start - len(earlier))
            lines = [_in_turn(self.prompts, number) for number in numbers]
            write_lines(self.folder / PROMPTS, [*earlier, *unknown, *lines])

    def _row(self, number: int) -> dict[str, str]:
        row = {"file_name": self.path(number).relative_to(self.folder).as_posix()}
        if self.labels:
            row["label"] = _in_turn(self.labels, number)
        if self.prompts:
            row["text"] = _in_turn(self.prompts, number)
        return row


def _in_turn(names: Sequence[str], number: int) -> str:
    return names[number % len(names)]


def _can_name_folders(labels: Sequence[str]) -> bool:
    """Whether each is a plain name. A model may come from anywhere, and call a class `../x`."""
    return bool(labels) and all(
        PureWindowsPath(label).name == label and label.isprintable() and label[:1] not in ". "
        for label in labels
    )


def _prompt_names(model: Model, request: SampleRequest) -> list[str]:
    """What to call each of the prompts, which come in turn."""
    if model.prompts is None:
        return []
    if request.has_vectors:
        count = len(model.prompts(request.prompt)["sentence"])
        return [f"vector {row}" for row in range(count)]
    return model.prompts.texts(request.prompt)
