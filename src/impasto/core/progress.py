"""Progress bars, on a terminal and in the main process only."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import Progress

from impasto.core.notices import BestEffort, is_main_process

T = TypeVar("T")


@contextmanager
def progress_bars() -> Iterator[Callable[..., Iterator[Any]]]:
    """Gives `track(items, doing)`, which shows a bar on a terminal. Calls may be nested."""
    shown = BestEffort(sys.stderr).isatty() and is_main_process()
    bars = Progress(console=Console(stderr=True), transient=True, disable=not shown)

    def track(items: Sequence[Any], doing: str) -> Iterator[Any]:
        task = bars.add_task(doing, total=len(items))
        for item in items:
            yield item
            bars.advance(task)
        bars.remove_task(task)

    with bars if shown else nullcontext():
        yield track


def with_progress(items: Sequence[T], doing: str) -> Iterator[T]:
    with progress_bars() as track:
        yield from track(items, doing)
