"""Writing a run's report.html."""

import re
import time
from pathlib import Path

from impasto.engine.loggers import Logger, Record
from impasto.reports.overviews import overview, stages_before_the_second
from impasto.reports.pages.markup import Html, tag
from impasto.reports.pages.overview import report, side_by_side, style
from impasto.storage.atomic import write_text

_NAME_AND_DATE = re.compile(r"(<title>|<h1>|>Written )[^<]*")
_SECONDS_UNTIL_THE_FIRST = 5
_SECONDS_BETWEEN_REPORTS = 10
_LEAST_PATIENCE = 60
_USUAL_PATIENCE = 300
"""Seconds after which the report of a run in training takes itself to be stale."""


class ReportLogger(Logger):
    """Rewrites report.html during training, in at most about a hundredth of the run's time."""

    name = "The report"

    def __init__(self, run: Path) -> None:
        self._run = run
        self._due = time.monotonic() + _SECONDS_UNTIL_THE_FIRST
        self._written = time.monotonic()
        self._longest_wait = 0.0

    def open(self, step: int) -> None:
        self._written = time.monotonic()
        if (self._run / "report.html").exists():  # it says that the run has stopped
            write_report(self._run, is_training=True)

    def write(self, record: Record) -> None:
        began = time.monotonic()
        if began >= self._due:
            self._longest_wait = max(self._longest_wait, began - self._written)
            patience = max(_LEAST_PATIENCE, 4 * self._longest_wait)
            write_report(self._run, is_training=True, patience=patience)
            self._written = time.monotonic()
            self._due = began + max(_SECONDS_BETWEEN_REPORTS, 100 * (self._written - began))

    def close(self) -> None:
        if self._run.is_dir():  # it may have been moved
            write_report(self._run, is_training=False)


def bring_up_to_date(run: Path) -> None:
    """Rewrite the report of a run that is not training, if it no longer says what is so.

    Neither a later date nor a new name of the run's folder counts as a change.
    """
    path = run / "report.html"
    page = report(overview(run, run.absolute().name, is_training=False), _USUAL_PATIENCE)
    stored = path.read_text("utf-8", "replace") if path.exists() else ""
    if _NAME_AND_DATE.sub("", stored) != _NAME_AND_DATE.sub("", page):
        write_text(path, page)


def write_report(
    run: Path, *, is_training: bool | None = None, patience: float = _USUAL_PATIENCE
) -> None:
    """Write a run's report. A first stage also writes that of the whole run, until the second."""
    run = run.absolute()
    write_text(run / "report.html", report(overview(run, run.name, is_training), patience))
    stages = stages_before_the_second(run.parent)
    if stages and stages.first == run.name:
        whole = overview(run.parent, run.parent.name, is_training)
        if whole.state == "stopped" and is_training is False and whole.progress == stages.share:
            whole.state = "training"  # the second stage is about to begin
        write_text(run.parent / "report.html", report(whole, patience))


def in_a_notebook(run: Path) -> str:
    return tag("style", Html(style())) + side_by_side([overview(run, run.absolute().name)])
