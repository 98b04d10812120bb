"""The progress of training, on a terminal or in a notebook."""

import html
import math
import sys
import time
from collections.abc import Mapping
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from impasto.core.notebooks import notebook
from impasto.core.notices import notice


class ProgressDisplay:
    """A progress bar on a terminal and in a notebook; elsewhere a plain line every so often."""

    SECONDS_BETWEEN_LINES = 10

    def __init__(self, *, shown: bool) -> None:
        self._shown = shown
        self._numbers = ""
        self._scores = ""
        self._printed_at = -math.inf
        self._cell: Any = None
        if shown and notebook():
            self._cell = sys.modules["IPython"].display.DisplayHandle()
        self._bar = Progress(
            BarColumn(bar_width=16),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=False)),
            console=Console(stderr=True),
            refresh_per_second=2,
            redirect_stdout=False,
            disable=bool(self._cell) or not (shown and sys.stderr.isatty()),
        )
        self._task = self._bar.add_task("", total=None)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def update(
        self, step: int, total: int | None, pace: float, row: Mapping[str, float] | None
    ) -> None:
        """Show a step, with any `row` that was logged at it. `pace` is seconds per step."""
        if row is not None:
            losses = {k.removesuffix("/loss"): v for k, v in row.items() if k.endswith("/loss")}
            if "validation" in losses:
                self._scores = f"  validation {losses.pop('validation'):.4g}"
            shown = (f"{'loss' if name == 'main' else name} {v:.4g}" for name, v in losses.items())
            speed = f"  {row['images_per_second']:,.0f} examples/s"
            self._numbers = "  ".join(shown) + self._scores + speed
        elif self._bar.disable and not self._cell:
            return
        text = f"step {step}  {self._numbers}"
        if total is not None:
            text = f"step {step}/{total}  {self._numbers}  {duration((total - step) * pace)} left"
        if not self._bar.disable:
            self._bar.update(self._task, completed=step, total=total, description=text)
        elif self._cell:
            self._draw_in_notebook(step, total, text)
        elif self._shown and (
            step == total or time.monotonic() - self._printed_at >= self.SECONDS_BETWEEN_LINES
        ):
            self._printed_at = time.monotonic()
            notice(text)

    def _draw_in_notebook(self, step: int, total: int | None, text: str) -> None:
        if step == total or time.monotonic() - self._printed_at >= 0.5:
            value = f' value="{step}" max="{total}"' if total else ""
            forms = {"text/html": f"<progress{value}></progress> {html.escape(text)}"}
            draw = self._cell.display if self._printed_at == -math.inf else self._cell.update
            draw(forms | {"text/plain": text}, raw=True)
            self._printed_at = time.monotonic()


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02d}:{rest:02d}" if hours else f"{minutes}:{rest:02d}"
