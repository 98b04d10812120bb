"""What `train` and `resume` give back."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from impasto.engine.checkpoints import Checkpoints
from impasto.engine.metrics_file import MetricsFile
from impasto.reports.report import in_a_notebook


@dataclass(frozen=True, init=False)
class Run(os.PathLike[str]):
    """What `train` and `resume` give back. It serves wherever the folder's path does."""

    path: Path

    def __init__(self, path: str | os.PathLike[str]) -> None:
        object.__setattr__(self, "path", Path(path).expanduser())

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def step(self) -> int:
        """The step of the newest checkpoint."""
        return Checkpoints(self.path).newest_step()

    def metrics(self) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl."""
        return list(MetricsFile(self.path).rows())

    def _repr_html_(self) -> str:
        return in_a_notebook(self.path)
