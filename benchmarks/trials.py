"""Work that is done once however often a benchmark is interrupted, and the scale of a rehearsal."""

import json
import os
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

SCALE = float(os.environ.get("BENCHMARK_SCALE", "1"))
"""Below 1 in a rehearsal, whose figures mean nothing. `run.py --rehearse` sets it."""
IS_REHEARSAL = SCALE != 1
SAMPLES = 20 if IS_REHEARSAL else 200

TRIAL, SCORES = ".trial.json", "scores.json"
_LEAST_SHARE_OF_A_CORE = float(os.environ.get("BENCHMARK_LEAST_SHARE", "0"))
_ONE_AT_A_TIME = threading.Lock()  # a part has one core


def write_whole(path: Path, text: str) -> None:
    """Write a file that a kill leaves either as it was, or complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{path.name}.partial")
    with aside.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    aside.replace(path)


def scored(run: Path, measure: Callable[[], Any]) -> Any:
    """What `measure` gives, as JSON. It is kept in the run, and goes if that is trained again."""
    record = run / SCORES
    if not record.exists():
        write_whole(record, json.dumps(measure()))
    return json.loads(record.read_text())


def timed(folder: Path, task: list[object], work: Callable[[], Any]) -> Any:
    """Do timed `work` that fills `folder`, unless it has been done whole. Gives its result.

    Work that was cut starts again from nothing, since a resumed run would pay for two starts.
    So does work whose `task`, the words that describe it, has changed.
    """
    record = folder.with_name(folder.name + TRIAL)
    trial: dict[str, Any] = {"task": list(map(str, task))}
    if record.exists():
        earlier = json.loads(record.read_text())
        if earlier["task"] == trial["task"] and "result" in earlier and folder.exists():
            return earlier["result"]
        _remove(folder)
    elif folder.exists():
        raise SystemExit(f"{folder} was not made by a benchmark. Choose another --out.")
    with _ONE_AT_A_TIME:
        write_whole(record, json.dumps(trial))
        began, processor_before = time.time(), _processor_seconds()
        trial["result"] = work()
        trial["share_of_a_core"] = (_processor_seconds() - processor_before) / (time.time() - began)
    if trial["share_of_a_core"] < _LEAST_SHARE_OF_A_CORE:
        raise SystemExit(
            f"{folder} had only {trial['share_of_a_core']:.0%} of its core, so it does not count. "
            "Stop other work on this machine, and keep it awake."
        )
    write_whole(record, json.dumps(trial))
    return json.loads(record.read_text())["result"]


def remove_cut_trials(out: Path) -> None:
    """Delete the runs that were interrupted, so that no script can take one for whole."""
    for record in list(out.rglob(f"*{TRIAL}")):
        if "result" not in json.loads(record.read_text()):
            _remove(record.with_name(record.name.removesuffix(TRIAL)))


def _remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


def _processor_seconds() -> float:
    """Of this process, and of all that it has waited for."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system
