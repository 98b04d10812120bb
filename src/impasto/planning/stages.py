"""Runs in two stages, which first train the tokenizer that they are built on.

The first stage is a run of its own, in a folder inside the run's. Until the second begins, the
run's folder holds only that and stages.json, from which either command resumes.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from impasto.core.errors import ImpastoError, LostContact, UserError
from impasto.core.notices import quoted, reworded
from impasto.core.settings import Settings, lookup, validate
from impasto.planning.config import DEFAULT_LENGTH, layered, recipe_class
from impasto.planning.job import Job, Stage
from impasto.storage.atomic import Damaged, check_version, read_json, write_text
from impasto.storage.model_folder import STAGES

VERSION = 1
# What says how this machine is to be used holds for both stages.
_SHARED_IN_TRAIN = ("seed", "device", "precision", "workers", "deterministic", "detect_anomaly")
_STAGE_SECTIONS = (
    "train",
    "optimizers",
    "ema",
    "validation",
    "preview",
    "checkpoint",
    "evaluation",
)


class Stages(Settings):
    """What stages.json holds."""

    recipe: str
    overrides: dict[str, Any]
    roots: tuple[str, ...]
    first: str
    """The first stage's recipe. It names that stage's folder, and its section in `overrides`."""
    share: float
    """The first stage's share of the budget."""
    steps: int
    """Its length, unless the run's is in minutes."""
    side: int
    """The limit on the pictures' side, which another machine would set otherwise."""

    @classmethod
    def read(cls, run: Path) -> Self | None:
        if not (path := run / STAGES).is_file():
            return None
        record = read_json(path)
        check_version(path, record.pop("format_version", None), VERSION)
        record["overrides"] = record.pop("given", None)
        try:
            stages = validate(cls, record)
        except UserError as error:
            raise Damaged.file(path) from error
        if not stages.first.isidentifier():
            raise Damaged.file(path)
        return stages

    def write(self, run: Path) -> None:
        record = {"format_version": VERSION, "given": self.overrides}
        write_text(run / STAGES, json.dumps(record | self.model_dump(exclude={"overrides"})))

    @property
    def minutes(self) -> float | None:
        """Those of the first stage, if the run is timed."""
        whole = lookup(layered(DEFAULT_LENGTH, self.overrides), "train.minutes")
        return None if whole is None else self.share * float(whole)

    def first_job(self, job: Job) -> Job:
        """The job that trains the tokenizer, in a folder inside the run's."""
        of_run = self.overrides.get("train", {})
        train = {key: of_run[key] for key in _SHARED_IN_TRAIN if key in of_run}
        if self.minutes is None:
            train["steps"] = self.steps
        else:
            train["minutes"] = self.minutes
        shared = {key: table for key, table in self.overrides.items() if key in ("data", "log")}
        return replace(
            job,
            out=job.out / self.first,
            recipe=self.first,
            overrides=layered(shared, {"train": train}, self.overrides.get(self.first) or {}),
            roots=self.roots,
            stage=Stage(self.side),
        )

    def second_job(self, job: Job) -> Job:
        """The job that trains the run's own model, on the first stage's result."""
        overrides = self.overrides | {"tokenizer": str((job.out / self.first).absolute())}
        stage = Stage(self.side, share=1.0 if self.minutes is None else 1 - self.share)
        return replace(job, recipe=self.recipe, overrides=overrides, roots=self.roots, stage=stage)


@contextmanager
def named_in_advice(stages: Stages, run: Path) -> Iterator[None]:
    """Inside, errors and warnings name the first stage's settings as the user must type them."""
    reword = partial(_as_typed_for_the_run, stages.first, run)
    try:
        with reworded(reword):
            yield
    except LostContact:
        raise
    except ImpastoError as error:
        where = f"That is in the first stage, the {stages.first}."
        if isinstance(error, UserError):
            where += " tokenizer=null trains on pixels, without that stage."
        error.args = (f"{reword(str(error))}\n{where}",)
        raise


def _as_typed_for_the_run(first: str, run: Path, message: str) -> str:
    """Put the stage's section before each of its own keys, and name the whole run to resume."""
    sections = "|".join([*_STAGE_SECTIONS, *recipe_class(first).Config.model_fields])
    shared = "|".join(rf"train\.{key}\b" for key in _SHARED_IN_TRAIN)
    key = rf"(?<![\w./\\-])(?!{shared}|model\.safetensors)(?=({sections})(\.[a-z_]|=))"
    message = message.replace(f"resume {quoted(run / first)}", f"resume {quoted(run)}")
    return re.sub(key, f"{first}.", message)


def head_start(run: Path) -> float:
    """The seconds of a timed run that were its first stage's."""
    stages = Stages.read(run)
    return 60 * (stages.minutes or 0) if stages else 0.0
