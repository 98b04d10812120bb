"""The log file metrics.jsonl."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from impasto.core.errors import ImpastoError
from impasto.storage.atomic import write_text


class MetricsFile:
    """Reads and writes metrics.jsonl, which has one JSON object per logged step."""

    def __init__(self, run: Path) -> None:
        self.path = run / "metrics.jsonl"

    def rows(self) -> Iterator[dict[str, Any]]:
        """Read the rows, without any line that a crash has cut short."""
        if self.path.exists():
            for line in self.path.read_bytes().splitlines():
                try:
                    row = json.loads(line)
                except ValueError:
                    continue
                if isinstance(row, dict) and "step" in row:
                    yield row

    def rewind(self, step: int) -> None:
        """Forget the rows after `step`, which a resumed run is about to write again."""
        kept = (row for row in self.rows() if row["step"] <= step)
        write_text(self.path, "".join(json.dumps(row) + "\n" for row in kept))

    def append(self, row: Mapping[str, float], *, durable: bool = False) -> None:
        # JSON has no NaN.
        line = json.dumps({key: v if math.isfinite(v) else None for key, v in row.items()})
        try:
            with self.path.open("a", encoding="utf-8") as file:
                file.write(line + "\n")
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            raise ImpastoError(
                f"Cannot write {self.path}: {error.strerror}. The checkpoints are intact. "
                "Make room, then run the command again."
            ) from error
