"""What a comparison reads of each run: its settings, its scores, or why it has none to give."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from impasto.core.errors import ImpastoError
from impasto.core.settings import Tree, flatten
from impasto.engine.failure_file import read_failure
from impasto.planning.stages import Stages
from impasto.runs import code, folder
from impasto.runs.inspection import Inspection
from impasto.runs.record import read_changes
from impasto.runs.scores import options_in_words, read_scores
from impasto.storage.model_folder import read_provenance

CHANGES = "changed in mid-run"
# How a run was carried out and watched, which says nothing of its model.
_BESIDE_THE_POINT = ("log.", "preview.", "checkpoint.", "train.workers", "train.device")
_OF_A_METHOD = "samples", "real_samples", "backbone", "resizing"


class Score(NamedTuple):
    name: str
    value: float
    method: Tree
    """How `eval` measured it. Scores of different methods are not averaged."""


@dataclass
class ComparedRun:
    name: str
    state: str = "finished"
    """finished, damaged, failed, unfinished or between stages. Only the first has scores."""
    reason: str = ""
    """What is damaged, or why it has failed."""
    settings: Tree | None = None
    """By dotted key. None if they are not known."""
    scores: list[Score] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_run(name: str, path: Path, varied: Sequence[str]) -> ComparedRun:
    """Read a run for a comparison. Nothing is imported or loaded, and no damage raises."""
    try:
        return _read(name, path, varied)
    except (ImpastoError, OSError) as error:
        return ComparedRun(name, "damaged", str(error))
    except (LookupError, TypeError, ValueError, AttributeError):
        return ComparedRun(name, "damaged", "Its files are damaged. Restore them from a copy.")


def _read(name: str, path: Path, varied: Sequence[str]) -> ComparedRun:
    files = Inspection(path)
    if files.problems:
        return ComparedRun(name, "damaged", " ".join(files.problems))
    if not all(files.has(path / file) for file in ("config.yaml", "data.json")):
        return _not_begun(name, path)
    settings = _settings(path, varied)
    if files.failure:
        return ComparedRun(name, "failed", read_failure(path, named=True) or "", settings)
    # A kill can come between the record of a longer run and the checkpoint that says so.
    is_extended = (settings.get("train.steps") or 0) > files.progress.get("step", 0)
    is_extended |= (settings.get("train.minutes") or 0) > (files.progress.get("minutes") or 0)
    if is_extended or not files.is_at_its_end:
        return ComparedRun(name, "unfinished", settings=settings)
    run = ComparedRun(name, settings=settings)
    # An extension that died before its first checkpoint has logged steps that no model has.
    rows = [row for row in files.rows if row["step"] <= files.progress["step"]]
    for score in (*_scores_of_eval(run, files), *_logged_scores(run, rows)):
        if math.isfinite(score.value):
            run.scores.append(score)
        else:
            run.warnings.append(f"{score.name} of {name} is not finite, and is in no mean.")
    return run


def _not_begun(name: str, path: Path) -> ComparedRun:
    """A run that has no settings of its own yet. It may have a first stage, which is no row."""
    stages = Stages.read(path)
    if stages is None:
        return ComparedRun(name, "unfinished")
    failure = read_failure(path / stages.first, named=True)
    if failure:
        return ComparedRun(name, "failed", failure)
    return ComparedRun(name, "between stages")


def _settings(path: Path, varied: Sequence[str]) -> Tree:
    recipe, tree = folder.read_config(path)
    stored = dict(flatten(tree))
    changes = [f"{c['key']}={c['old']} until step {c['step']}" for c in read_changes(path)]
    settings = {
        "recipe": recipe,
        "data": folder.read_data_record(path)["roots"],
        "code": code.fingerprint(path),
        CHANGES: ", ".join(changes) or None,
    }
    settings |= {k: value for k, value in stored.items() if not k.startswith(_BESIDE_THE_POINT)}
    stages = Stages.read(path)
    if stages and Path(settings.get("tokenizer") or "").name == stages.first:
        settings["tokenizer"] = "its own"
        settings |= dict(flatten({stages.first: stages.overrides.get(stages.first) or {}}))
    for key in varied:
        if key not in settings:  # a section, such as model.network, goes by its type
            settings[key] = stored.get(key, stored.get(f"{key}.type"))
    return settings


def _scores_of_eval(run: ComparedRun, files: Inspection) -> Iterator[Score]:
    results = [result for result in read_scores(files.run) if result["data"]]
    has_several = len({tuple(result["data"]) for result in results}) > 1
    for result in results:
        step = files.progress["step"]
        if result["model"] != "model":
            step = (read_provenance(files.run / result["model"]) or result)["step"]
        if result["step"] != step:
            run.warnings.append(
                f"{run.name} has trained on since its `impasto eval`, so those scores are in no "
                "mean. Run that again."
            )
            continue
        notes = []
        if result["model"] != "model":
            notes.append(f"{result['model']}/")
        if has_several:
            notes += [Path(root).name for root in result["data"]]
        if result["reverse"]:
            notes.append("B to A")
        notes += options_in_words(result["options"])
        for name, value in result["metrics"].items():
            method = {key: result["methods"][name].get(key) for key in _OF_A_METHOD}
            method |= {"data": result["data"], "split": result.get("split")}
            yield Score(with_notes(name, notes), _number(value), method)


def _logged_scores(run: ComparedRun, rows: Sequence[Tree]) -> Iterator[Score]:
    """The last step's evaluation and validation, and the latest value of each phase's loss."""
    latest = {key: value for row in rows for key, value in row.items()}
    for section in ("evaluation", "validation"):
        keys = [key for key in latest if key.startswith(f"{section}/")]
        if keys and not rows[-1].keys() & keys:
            run.warnings.append(
                f"{run.name} has no {section} at its last step. Earlier ones are in no mean."
            )
        yield from (Score(key, rows[-1][key], {}) for key in keys if key in rows[-1])
    for key, value in latest.items():
        if key.endswith("/loss") and not key.startswith(("evaluation/", "validation/")):
            yield Score(key, value, {})


def with_notes(name: str, notes: Sequence[str]) -> str:
    return f"{name} ({', '.join(notes)})" if notes else name


def _number(value: Any) -> float:
    return math.nan if value is None else float(value)
