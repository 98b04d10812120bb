"""Health checks on a run's log, and warnings.json, which records what they have found."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from impasto.core.copies import MOST_COPIES, copying
from impasto.core.notices import warn
from impasto.core.recipe import Recipe
from impasto.core.recipe_monitoring import Row
from impasto.storage.atomic import Damaged, check_version, read_json, write_json

VERSION = 1
_FILE = "warnings.json"
_SECONDS_TO_TIME_THE_LOADER = 20.0
_STEPS_OF_SKIPS = 500


def read_warnings(run: Path) -> list[dict[str, Any]]:
    """A run's warnings. Each has a `name`, a `text`, and the steps `since` and `until`."""
    try:
        content = read_json(run / _FILE)
    except Damaged:
        return []  # none has been given; or it is lost, and the next logged step finds it again
    check_version(run / _FILE, content.get("format_version"), VERSION)
    return list(content["warnings"])


class HealthChecks:
    """Checks each logged row, and warns of each fault once. Only the main process has one."""

    def __init__(self, run: Path, recipe: Recipe, rows: Sequence[Row], step: int) -> None:
        """`rows` are the log up to `step`, where the run goes on."""
        self._run = run
        self._recipe = recipe
        self._rows: list[Row] = []
        self._latest: dict[str, dict[str, float]] = {"validation": {}, "evaluation": {}}
        for row in rows:
            self._add(row)
        stored = read_warnings(run)
        self._warnings = {entry["name"]: entry for entry in stored if entry["since"] <= step}
        for entry in self._warnings.values():
            if entry["until"] is not None and entry["until"] > step:
                entry["until"] = None
        self._waited = self._elapsed = 0.0
        self._starved: dict[str, str] = {}
        if stored:
            self._write()

    def timed(self, waited: float, elapsed: float) -> None:
        """Note that a step took `elapsed` seconds, of which it `waited` some for its data."""
        self._waited += waited
        self._elapsed += elapsed
        if self._elapsed >= _SECONDS_TO_TIME_THE_LOADER:
            share = self._waited / self._elapsed
            self._waited = self._elapsed = 0.0
            text = (
                f"the device waits for data {share:.0%} of the time. Raise train.workers, or put "
                "the data and its cache (IMPASTO_CACHE) on a faster disk. In Docker, workers also "
                "need --shm-size=8g."
            )
            self._starved = {"loader": text} if share > 0.4 else {}

    def logged(self, row: Row, omitted: Mapping[str, str]) -> None:
        """Check the log with its new `row`. `omitted` has a warning for each failed callback."""
        self._add(row)
        faults = {**self._from_scores(), **self._recipe.diagnose(self._rows), **self._starved}
        faults |= _skips(self._rows)
        faults |= omitted
        before = json.dumps(self._warnings)
        step = row["step"]
        for name, entry in self._warnings.items():
            if name not in faults and entry["until"] is None:
                entry["until"] = step
        for name, text in faults.items():
            if name not in self._warnings:
                warn(f"at step {step}, {text}")
            if name not in self._warnings or self._warnings[name]["until"] is not None:
                self._warnings[name] = {"name": name, "text": text, "since": step, "until": None}
        if json.dumps(self._warnings) != before:
            self._write()

    def _add(self, row: Row) -> None:
        self._rows.append(row)
        self._latest = {name: _section(row, name) or old for name, old in self._latest.items()}

    def _from_scores(self) -> Mapping[str, str]:
        scores = self._latest["validation"]
        texts = self._recipe.warnings(scores) if scores else ()
        faults = {_name(text): text for text in texts}
        copies = self._latest["evaluation"].get("copies", 0)
        if copies > MOST_COPIES:
            faults["copies"] = copying(copies)
        return faults

    def _write(self) -> None:
        content = {"format_version": VERSION, "warnings": list(self._warnings.values())}
        write_json(self._run / _FILE, content)


def _name(text: str) -> str:
    """Name a warning, so that it stays the same one while only its figures change."""
    return text.partition(":")[0] if ":" in text else re.sub(r"\d[\d.]*", "", text)


def _section(row: Row, name: str) -> dict[str, float]:
    """The numbers of `row` under `name/`, with NaN for the log's null."""
    numbers = {key.partition("/")[2]: v for key, v in row.items() if key.startswith(f"{name}/")}
    return {key: math.nan if value is None else value for key, value in numbers.items()}


def _skips(rows: Sequence[Row]) -> dict[str, str]:
    """A warning of many skipped updates. A few are normal while fp16 finds its loss scale."""
    last = rows[-1]
    earlier = (row for row in reversed(rows) if row["step"] <= last["step"] - _STEPS_OF_SKIPS)
    start = next(earlier, {"step": 0, "skipped": 0})
    count = last["skipped"] - start["skipped"]
    if count < 20:
        return {}
    return {
        "skips": f"{count} updates in {last['step'] - start['step']} steps were skipped, as their "
        "numbers were not finite. Lower the learning rate, set train.precision=fp32, or look "
        "for NaN in the data."
    }
