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
from impasto.engine.checkpoints import Checkpoints
from impasto.runs import folder
from impasto.runs.config import DEFAULT_LENGTH, layered, recipe_class
from impasto.runs.job import Job, Part
from impasto.storage.atomic import Damaged, check_version, read_json, write_text
from impasto.storage.model_folder import STAGES

VERSION = 1
# What says how this machine is to be used holds for both stages.
_SHARED_IN_TRAIN = ("seed", "device", "precision", "workers", "deterministic", "detect_anomaly")
_OWN_SECTIONS = ("train", "optimizers", "ema", "validation", "preview", "checkpoint", "evaluation")


class Stages(Settings):
    """What stages.json holds."""

    recipe: str
    given: dict[str, Any]
    roots: tuple[str, ...]
    first: str
    """The first stage's recipe. It names that stage's folder, and its section in `given`."""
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
        try:
            stages = validate(cls, record)
        except UserError as error:
            raise Damaged(f"{path} is damaged. Restore it from a copy.") from error
        if not stages.first.isidentifier():
            raise Damaged(f"{path} is damaged. Restore it from a copy.")
        return stages

    def write(self, run: Path) -> None:
        write_text(run / STAGES, json.dumps({"format_version": VERSION, **self.model_dump()}))

    @property
    def minutes(self) -> float | None:
        """Those of the first stage, if the run is timed."""
        whole = lookup(layered(DEFAULT_LENGTH, self.given), "train.minutes")
        return None if whole is None else self.share * float(whole)

    def first_job(self, job: Job) -> Job:
        given = self.given
        train = {
            key: given["train"][key] for key in _SHARED_IN_TRAIN if key in given.get("train", ())
        }
        train |= {"steps": self.steps} if self.minutes is None else {"minutes": self.minutes}
        shared = {"train": train} | {key: given[key] for key in ("data", "log") if key in given}
        own = layered(shared, given.get(self.first) or {})
        out, part = job.out / self.first, Part(self.side)
        return replace(job, out=out, recipe=self.first, given=own, roots=self.roots, part=part)

    def second_job(self, job: Job) -> Job:
        given = self.given | {"tokenizer": str((job.out / self.first).absolute())}
        part = Part(self.side, share=1.0 if self.minutes is None else 1 - self.share)
        return replace(job, recipe=self.recipe, given=given, roots=self.roots, part=part)


def under_way(job: Job) -> Stages | None:
    """The stages of a run whose first has begun and whose second has not, with the job's changes.

    With nothing to lose yet, `train` plans afresh, as it does for any run.
    """
    if folder.is_run(job.out) and (job.recipe is None or folder.has_progress(job.out)):
        return None
    if (stored := Stages.read(job.out)) is None:
        return None
    if job.recipe is not None and not folder.has_progress(job.out / stored.first):
        return None
    if job.recipe not in (None, stored.recipe):
        raise UserError(
            f"{job.out} holds a run of {stored.recipe}, not {job.recipe}. Choose a new --out."
        )
    if "tokenizer" in job.given:
        raise UserError(
            f"{job.out} is training an {stored.first} of its own, so its tokenizer cannot change. "
            "Leave tokenizer out to resume; to train with it, choose a new --out."
        )
    changes = {"given": layered(stored.given, job.given), "roots": job.roots or stored.roots}
    return stored.model_copy(update=changes)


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
    sections = "|".join([*_OWN_SECTIONS, *recipe_class(first).Config.model_fields])
    shared = "|".join(rf"train\.{key}\b" for key in _SHARED_IN_TRAIN)
    key = rf"(?<![\w./\\-])(?!{shared}|model\.safetensors)(?=({sections})(\.[a-z_]|=))"
    message = message.replace(f"resume {quoted(run / first)}", f"resume {quoted(run)}")
    return re.sub(key, f"{first}.", message)


def head_start(run: Path) -> float:
    """The seconds of a timed run that were its first stage's."""
    stages = Stages.read(run)
    return 60 * (stages.minutes or 0) if stages else 0.0


def steps_taken(run: Path) -> tuple[int, ...]:
    """Where each stage's newest checkpoint stands."""
    stages = Stages.read(run)
    places = [run / stages.first, run] if stages else [run]
    return tuple(max(Checkpoints(place).steps(), default=0) for place in places)
