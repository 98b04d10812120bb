"""A grid of runs in one folder, trained one on each device at a time."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from impasto.core.errors import ImpastoError, UserError
from impasto.core.notices import notice, warn
from impasto.runs import folder, sizing
from impasto.runs.job import Job
from impasto.runs.launcher import launch
from impasto.runs.training import run_job
from impasto.storage.atomic import check_version, read_json, write_text
from impasto.storage.outputs import require_free

VERSION = 1
SEED = "train.seed"
MOST_RUNS = 1000
_RECORD, _LOGS = "sweep.json", "logs"
_LONGEST_NAME = 120


def combinations(vary: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Every setting has a first seed before any has a second, so half a sweep compares already."""
    if not vary:
        raise UserError(f"Nothing varies. Add --vary KEY=A,B, such as --vary {SEED}=0,1,2.")
    for key, values in vary.items():
        if not isinstance(values, list | tuple | range) or not values:
            raise UserError(f"Give {key} a list of values to take, not {values!r}.")
        if len({name_of({key: value}) for value in values[: MOST_RUNS + 1]}) < len(
            values[: MOST_RUNS + 1]
        ):
            raise UserError(f"{key} is given one value twice. Keep one.")
    if (count := prod(map(len, vary.values()))) > MOST_RUNS:
        raise UserError(f"That is {count:,} runs. A sweep has at most {MOST_RUNS:,}: vary less.")
    keys = sorted(vary, key=lambda key: key != SEED)
    return [dict(zip(keys, values, strict=True)) for values in product(*(vary[k] for k in keys))]


def name_of(combination: Mapping[str, Any]) -> str:
    """A run's folder, such as optimizers.main.lr=0.01,train.seed=0, on any file system."""

    def shown(value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))

    exact = ",".join(f"{key}={shown(value)}" for key, value in sorted(combination.items()))
    safe = re.sub(r"[^a-z0-9_.,=+-]+", "_", exact.lower()).rstrip(".")
    if safe == exact and len(safe) <= _LONGEST_NAME:
        return safe
    return f"{safe[:_LONGEST_NAME]}-{hashlib.sha256(ascii(exact).encode()).hexdigest()[:8]}"


def varied_in(root: Path) -> list[str]:
    """The keys that sweeps into a folder have varied; none if it is no sweep's."""
    if not (path := root / _RECORD).is_file():
        return []
    content = read_json(path)
    check_version(path, content.get("format_version"), VERSION)
    return [str(key) for key in content.get("varied", ())]


def run_sweep(root: Path, jobs: Sequence[Job], varied: Sequence[str], devices: int) -> None:
    """Train or resume every run. One that fails does not hold up the others."""
    for job in jobs:
        try:
            assert job.recipe is not None
            sizing.preliminary(job.recipe, job.given)
        except UserError as error:
            raise UserError(f"{error}\nThat is in the run {job.out.name}.") from error
    if not (before := varied_in(root)):
        require_free(root, "That is no sweep of impasto. Choose a new --out.")
    with folder.locked(root), tempfile.TemporaryDirectory(prefix="impasto-sweep-") as name:
        record = {"format_version": VERSION, "varied": list(dict.fromkeys([*before, *varied]))}
        write_text(root / _RECORD, json.dumps(record, indent=2) + "\n")
        board, count = Path(name), min(devices, len(jobs))
        if count == 1:
            _take_in_turn(jobs, board, logs=None)
        else:
            notice(f"{count} runs train at a time. What each says goes to {root / _LOGS}.")
            launch(_work, (jobs, board, root / _LOGS), count)
        verdicts = {job.out.name: read_json(board / str(n)) for n, job in enumerate(jobs)}
    if failed := {name: own for name, own in verdicts.items() if own}:
        lines = "".join(f"\n  {name}: {own['error']}" for name, own in list(failed.items())[:10])
        kind = UserError if all(own["is_input"] for own in failed.values()) else ImpastoError
        raise kind(f"{len(failed)} of {len(jobs)} runs have failed:{lines}")


def _work(arguments: tuple[Sequence[Job], Path, Path]) -> None:
    """Each process trains alone. Its local rank still chooses its GPU."""
    for name in ("RANK", "WORLD_SIZE", "IMPASTO_RENDEZVOUS"):
        del os.environ[name]
    _take_in_turn(*arguments)


def _take_in_turn(jobs: Sequence[Job], board: Path, logs: Path | None) -> None:
    """Train each run that no other process has claimed on the `board`, and post how it ended."""
    for number, job in enumerate(jobs):
        try:
            (verdict := board / str(number)).touch(exist_ok=False)
        except FileExistsError:
            continue
        notice(f"Run {number + 1} of {len(jobs)}: {job.out.name}")
        try:
            _train(job, logs)
            verdict.write_text("{}")
        except ImpastoError as error:
            warn(f"{job.out.name} has failed, and the sweep goes on. {error}")
            about = {"error": str(error), "is_input": isinstance(error, UserError)}
            verdict.write_text(json.dumps(about))


def _train(job: Job, logs: Path | None) -> None:
    if logs is None:
        run_job(job, 1)
        return
    logs.mkdir(exist_ok=True)
    with (logs / f"{job.out.name}.txt").open("a", encoding="utf-8") as log, redirect_stderr(log):
        run_job(job, 1)
