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
from impasto.core.settings import flatten
from impasto.engine.distributed.launcher import launch
from impasto.engine.settings import LENGTHS
from impasto.planning.changes import Change
from impasto.planning.completion import preliminary
from impasto.planning.job import Job
from impasto.reports.comparison import SEED
from impasto.runs import folder
from impasto.runs.inspection import Inspection
from impasto.runs.record import refuse_changes_to_a_finished_run
from impasto.runs.sweep_record import SweepRecord, read_sweep
from impasto.storage.atomic import Damaged, read_json
from impasto.storage.outputs import require_free
from impasto.training.execution import run_job
from impasto.training.resuming import plan_resume

MOST_RUNS = 1000
_LOGS = "logs"
_LONGEST_NAME = 120


def combinations(vary: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """List a sweep's runs. All first seeds come first, so that half a sweep compares already."""
    if not vary:
        raise UserError(f"Nothing varies. Add --vary KEY=A,B, such as --vary {SEED}=0,1,2.")
    for key, values in vary.items():
        if not isinstance(values, list | tuple | range) or not values:
            raise UserError(f"Give {key} a list of values to take, not {values!r}.")
        names = [name_of({key: value}) for value in values[: MOST_RUNS + 1]]
        if len(set(names)) < len(names):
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


def run_sweep(root: Path, jobs: Sequence[Job], varied: Sequence[str], devices: int) -> None:
    """Train or resume every run. One that fails does not hold up the others."""
    for job in jobs:
        try:
            assert job.recipe is not None
            preliminary(job.recipe, job.overrides)
        except UserError as error:
            raise UserError(f"{error}\nThat is in the run {job.out.name}.") from error
    before = read_sweep(root)
    if before is None:
        require_free(root, "That is no sweep of impasto. Choose a new --out.")
    with folder.locked(root), tempfile.TemporaryDirectory(prefix="impasto-sweep-") as name:
        _refuse_other_settings(jobs)
        shared = tuple(key for key, _ in flatten(jobs[0].overrides) if key not in varied)
        asked = SweepRecord(tuple(varied), shared, tuple(job.out.name for job in jobs))
        (before or SweepRecord()).joined(asked).write(root)
        board, count = Path(name), min(devices, len(jobs))
        if count == 1:
            _take_in_turn(jobs, board, logs=None)
        else:
            notice(f"{count} runs train at a time. What each says goes to {root / _LOGS}.")
            launch(_work, (jobs, board, root / _LOGS), count)
        verdicts = {job.out.name: read_json(board / str(n)) for n, job in enumerate(jobs)}
    if failed := {name: verdict for name, verdict in verdicts.items() if verdict}:
        lines = [f"\n  {name}: {verdict['error']}" for name, verdict in failed.items()]
        is_input = all(verdict["is_input"] for verdict in failed.values())
        kind = UserError if is_input else ImpastoError
        raise kind(f"{len(failed)} of {len(jobs)} runs have failed:{''.join(lines[:10])}")


def _refuse_other_settings(jobs: Sequence[Job]) -> None:
    """Refuse settings that finished runs would not take, before any other run trains with them.

    The runs share all settings but those that name their folders, so one of them can tell.
    """
    for job in jobs:
        if folder.is_run(job.out) and Inspection(job.out, is_training=False).is_at_its_end:
            try:
                changes = plan_resume(job).changes
            except Damaged:
                continue  # this run fails in its turn, and holds up no other
            if not any(_is_longer(change) for change in changes):
                refuse_changes_to_a_finished_run(job.out, changes)
            return


def _is_longer(change: Change) -> bool:
    is_length = change.key in [f"train.{key}" for key in LENGTHS]
    return is_length and change.new is not None and change.new > (change.old or 0)


def _work(arguments: tuple[Sequence[Job], Path, Path]) -> None:
    """Take runs in one of a sweep's processes. It trains alone; its local rank chooses its GPU."""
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
