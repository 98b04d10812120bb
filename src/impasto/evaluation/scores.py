"""What an evaluator gives: each score with its method, and any warnings and pictures."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from impasto.core.recipe_monitoring import Sheet


@dataclass
class Scores:
    metrics: dict[str, float] = field(default_factory=dict)
    methods: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each metric: its `samples`, and any `backbone`, `resizing` and figure to compare with."""
    warnings: list[str] = field(default_factory=list)
    sheets: dict[str, Sheet] = field(default_factory=dict)
    small_sample_warnings: list[str] = field(default_factory=list)
    """Those of the `warnings` that are about the number of samples, and not about the model."""

    def add(self, name: str, value: Any, samples: int, **method: Any) -> None:
        self.metrics[name] = float(value)
        self.methods[name] = {"samples": samples, **method}

    def warn_of_small_sample(self, detail: str) -> None:
        text = f"The sample is small: {detail}"
        self.warnings.append(text)
        self.small_sample_warnings.append(text)

    def only(self, names: Sequence[str]) -> "Scores":
        metrics = {name: self.metrics[name] for name in names if name in self.metrics}
        methods = {name: self.methods[name] for name in metrics}
        return replace(self, metrics=metrics, methods=methods)
