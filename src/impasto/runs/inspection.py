"""The state of a run, read from files that may be damaged or being written."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from impasto.core.errors import ImpastoError
from impasto.core.settings import Tree
from impasto.engine import failure_file
from impasto.engine.checkpoints import Checkpoints
from impasto.engine.metrics_file import MetricsFile
from impasto.runs import folder
from impasto.runs.locks import is_held
from impasto.storage.atomic import Damaged, read_header, read_json, read_tensors
from impasto.storage.model_folder import CONFIG, STAGES, WEIGHTS

T = TypeVar("T")
State = Literal["starting", "training", "finished", "stopped", "failed", "damaged"]

_LARGEST_VERIFIED = 2**27
"""Bytes. Of a larger file, only the header is checked."""
_SECTIONS = {"data", "train", "optimizers", "ema", "checkpoint"}
_NOT_NEEDED_TO_TRAIN = "warnings.json", "evaluation/scores.json", failure_file.FILE


class Inspection:
    """Reads a run's files one by one, following no link, and notes what is wrong with any."""

    def __init__(self, run: Path, is_training: bool | None = None) -> None:
        """The trainer says whether it `is_training`. Others ask its lock, and check its files."""
        self.run, self.problems = run, list[str]()
        self.is_training = is_held(run) if is_training is None else is_training
        self.progress: Tree = self.read("checkpoints", partial(_progress, run), {})
        """The newest checkpoint's `step`, `steps`, `skipped` and `seconds`; empty without one."""
        self.rows: list[Tree] = self.read("metrics.jsonl", self._whole_rows, [])
        self.failure: str | None = None
        if not self.is_training:
            self.failure = self.read(
                failure_file.FILE, partial(failure_file.read_failure, run), None
            )
        if is_training is None:
            self._check_files()
        self._check_the_end_of_the_log()

    @property
    def is_at_its_end(self) -> bool:
        total = self.progress.get("steps")
        return total is not None and self.progress["step"] >= total

    @property
    def step(self) -> int:
        """The last step that was logged or saved."""
        logged = self.rows[-1]["step"] if self.rows else 0
        return int(max(self.progress.get("step", 0), logged))

    @property
    def state(self) -> State:
        if self.problems and not self.is_training:
            return "damaged"
        if self.failure:
            return "failed"
        if self.is_at_its_end:
            return "finished"
        if self.is_training:
            return "training" if self.step else "starting"
        return "stopped"

    def has(self, path: Path) -> bool:
        return path.exists() and path.resolve().is_relative_to(self.run.resolve())

    def read(self, name: str, read: Callable[[], T], otherwise: Any) -> T:
        """What `read` makes of the file `name`; `otherwise` if that is absent or damaged."""
        try:
            return read() if self.has(self.run / name) else otherwise
        except ImpastoError as error:
            # An error with a cause quotes a library, whose words are of no help here.
            self._note(str(error) if error.__cause__ is None else self._damage_of(name))
        except (OSError, LookupError, TypeError, ValueError, AttributeError, RecursionError):
            self._note(self._damage_of(name))
        return otherwise

    def _damage_of(self, name: str) -> str:
        """Say that a file is damaged, and what to do about it."""
        saved = len(Checkpoints(self.run).steps())
        remedy = "Restore it from a copy."
        if name.startswith("model/") and saved:
            remedy = "Resume the run, which writes it again from its checkpoint."
        elif name.startswith("checkpoints") and saved > 1:
            remedy = "Resume the run, which goes on from the checkpoint before it."
        elif name in _NOT_NEEDED_TO_TRAIN:
            remedy = "Delete it: the run does not need it."
        return f"{self.run / name} is damaged. {remedy}"

    def _note(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)

    def _check_files(self) -> None:
        checkpoints = Checkpoints(self.run)
        names = ["config.yaml", STAGES, "warnings.json", "evaluation/scores.json"]
        names += [f"model/{CONFIG}", f"model/{WEIGHTS}"]
        names += [f"checkpoints/{checkpoints.path(step).name}" for step in checkpoints.steps()[-1:]]
        for name in names:
            self.read(name, partial(_check, self.run / name), None)
        if self.step:  # a start that was killed may lack anything, and begins afresh
            for name in ("config.yaml", "data.json"):
                if not self.has(self.run / name):
                    self._note(f"{self.run / name} is missing. Restore it from a copy.")
            if not self.progress and not self.problems:
                self._note(f"{self.run} has no whole checkpoint. Restore one from a copy.")

    def _whole_rows(self) -> list[Tree]:
        """The log, with NaN for its null."""
        log, whole = MetricsFile(self.run), []
        rows = list(log.rows())
        for row in rows:
            row = {key: math.nan if value is None else value for key, value in row.items()}
            numbers = {key: value for key, value in row.items() if isinstance(value, int | float)}
            if all(math.isfinite(numbers.get(k, math.nan)) for k in ("step", "images_per_second")):
                whole.append(numbers)
        # A last line may be one that is being written, or that a crash has cut short.
        lost = max(len(rows), log.path.read_bytes().count(b"\n") - 1) - len(whole)
        if lost:
            self._note(f"{log.path} has {lost:,} rows that are not whole. Restore it from a copy.")
        return whole

    def _check_the_end_of_the_log(self) -> None:
        """The last step is always logged, and before it is saved."""
        logged = self.rows[-1]["step"] if self.rows else 0
        if self.is_at_its_end and logged < self.progress["step"]:
            self._note(
                f"{MetricsFile(self.run).path} is cut off: it ends at step {logged:,} of "
                f"{self.progress['step']:,}. Restore it from a copy."
            )


def _progress(run: Path) -> Tree:
    found = Checkpoints(run).progress()
    if found is None:
        return {}
    return {
        "step": int(found["step"]),
        "steps": None if found["steps"] is None else int(found["steps"]),
        "minutes": found["minutes"],
        "skipped": int(found["skipped"]),
        "seconds": float(found["seconds"]),
    }


def _check(path: Path) -> None:
    status = path.stat()
    _check_once(path, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=4096)
def _check_once(path: Path, size: int, _changed: int) -> None:
    if path.suffix == ".json":
        read_json(path)
    elif path.suffix == ".yaml":
        if not folder.read_config(path.parent)[1].keys() >= _SECTIONS:
            raise Damaged(f"{path} is cut off. Restore it from a copy.")
    elif size <= _LARGEST_VERIFIED:
        read_tensors(path)
    else:
        read_header(path)
