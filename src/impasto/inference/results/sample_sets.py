"""Where each sample goes, and the record of what it was asked to be."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, Self

from impasto.core.errors import UserError, listed, suggestion
from impasto.core.model import Model
from impasto.inference.results.numbering import PROMPTS, TABLE, lines_of, write_lines

LAYOUTS = ("flat", "folders", "table")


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
        options: Mapping[str, Any],
        suffixes: Sequence[str],
    ) -> Self:
        if layout not in LAYOUTS:
            raise UserError(
                f"There is no layout {layout!r}.{suggestion(layout, LAYOUTS)} "
                f"Choose from {', '.join(LAYOUTS)}."
            )
        label, prompt, asked = options.get("label"), options.get("prompt"), model.asks_for()
        is_shown = options.get("image") is not None and options.get("strength") != 1
        if is_shown and label is prompt is None and model.spec.condition != "none":
            if layout != "flat":  # the picture alone decides
                raise UserError(f"Variations have no {asked} unless you give one. Add --{asked}.")
            return cls(folder, layout, (), (), suffixes)
        rows: Any = model.request(label) if asked == "label" and layout != "flat" else ()
        labels = [model.spec.classes[row] for row in rows]
        if layout == "folders" and not _name_folders(labels):
            why = f"such as {listed(labels, 3)}" if labels else "as it has none"
            raise UserError(f"This model's classes cannot name folders, {why}. Use --layout table.")
        if layout == "table" and hasattr(prompt, "shape"):
            raise UserError("Vectors have no text for a table. Give prompts, or no --layout.")
        return cls(folder, layout, labels, _prompts(model, prompt), suffixes)

    @cached_property
    def _is_nested(self) -> bool:
        return _name_folders(self.labels)

    def path(self, number: int) -> Path:
        below = self.labels[number % len(self.labels)] if self._is_nested else ""
        return self.folder / below / f"{number:04d}{self.suffixes[number % len(self.suffixes)]}"

    def describe(self, numbers: range) -> None:
        """Write the table or the list of prompts. The lines of earlier samples stay."""
        if self.layout == "table":
            rows = [json.dumps(self._row(number), ensure_ascii=False) for number in numbers]
            write_lines(self.folder / TABLE, [*lines_of(self.folder / TABLE), *rows])
        elif self.prompts:
            earlier = lines_of(self.folder / PROMPTS)[: numbers.start]
            unknown = [""] * (numbers.start - len(earlier))
            lines = [self.prompts[number % len(self.prompts)] for number in numbers]
            write_lines(self.folder / PROMPTS, [*earlier, *unknown, *lines])

    def _row(self, number: int) -> dict[str, str]:
        columns = {"label": self.labels, "text": self.prompts}
        asked = {name: values[number % len(values)] for name, values in columns.items() if values}
        return {"file_name": self.path(number).relative_to(self.folder).as_posix(), **asked}


def _name_folders(labels: Sequence[str]) -> bool:
    """Whether each is a plain name. A model may come from anywhere, and call a class `../x`."""
    return bool(labels) and all(
        PureWindowsPath(label).name == label and label.isprintable() and label[:1] not in ". "
        for label in labels
    )


def _prompts(model: Model, prompt: Any) -> list[str]:
    """What to call each of the prompts, which come in turn."""
    if model.prompts is None:
        return []
    if hasattr(prompt, "shape"):
        return [f"vector {row}" for row in range(len(model.prompts(prompt)["sentence"]))]
    return model.prompts.texts(prompt)
