"""Saving and restoring a run: its checkpoints, its log, and its latest and best models."""

import math
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from impasto.core.errors import ImpastoError, UserError
from impasto.core.model import Model
from impasto.core.notices import notice, quoted, warn
from impasto.engine.checkpoints import Checkpoints
from impasto.engine.distributed.parallel import World
from impasto.engine.finished import keep_finished_model
from impasto.engine.learner import Learner
from impasto.engine.metrics_file import MetricsFile
from impasto.engine.validator import Validator
from impasto.migrations.checkpoints import upgraded_best
from impasto.storage.atomic import Damaged, cannot_write, read_json, read_tensors, remove_leftovers
from impasto.storage.model_folder import CONFIG, WEIGHTS, describe, read_provenance, save_model


class Progress(NamedTuple):
    """How long a run is meant to be, and how long it has trained."""

    steps: int | None
    minutes: float | None
    seconds: float


class Criterion(NamedTuple):
    """The key of the log that chooses the best model. With a `sign` of -1, higher is better."""

    key: str
    sign: int = 1
    method: str = ""
    """Scores of different methods cannot be compared."""


class Checkpointer:
    """Saves and restores a learner. Every process calls each method; only the main one writes."""

    def __init__(self, folder: Path, learner: Learner, validator: Validator, keep: int) -> None:
        self._folder = folder
        self._learner = learner
        self._validator = validator
        self._keep = keep
        self._on_main = learner.world.on_main
        self._checkpoints = Checkpoints(folder)
        self._metrics = MetricsFile(folder)
        self._criterion: Criterion | None = None
        self._best = math.inf
        self._latest: float | None = None
        self._unpruned = False
        self._in_use: set[Path] = set()
        self._before_length: dict[str, Any] | None = None

    def restore(self) -> Progress | None:
        """Load the newest whole checkpoint into the learner, if there is any."""
        step = self._on_main(self._newest)
        if step is None:
            return None
        world = self._learner.world
        among = world if self._learner.is_sharded else World()
        state, progress = world.each(lambda: self._load(step, among))
        self._learner.load_state_dict(state)
        return Progress(*(progress[key] for key in Progress._fields))

    def _load(self, step: int, among: World) -> tuple[dict[str, Any], dict[str, Any]]:
        if not self._checkpoints.path(step).exists():
            raise UserError(
                f"Process {self._learner.world.rank} does not see {self._checkpoints.path(step)}. "
                "Put the run folder on a file system that all the machines share."
            )
        return self._checkpoints.load(step, among)

    def _newest(self) -> int | None:
        step = self._checkpoints.newest_whole()
        if step is not None:
            return step
        results = (self._folder / name / WEIGHTS for name in ("model", "best"))
        for path in (self._metrics.path, *results):
            if path.exists() and path.stat().st_size:
                raise UserError(
                    f"{path} exists, but there is no checkpoint to go on from. Choose a new folder."
                )
        return None

    def open(self, criterion: Criterion | None) -> None:
        """Get ready to go on from the learner's step."""
        self._criterion = criterion
        self._best = math.inf
        best = self._on_main(lambda: read_provenance(self._folder / "best"))
        if criterion and best and self._learner.step:
            best = upgraded_best(best, self._learner.recipe.score)
            if (best["by"], best["method"]) == (criterion.key, criterion.method):
                self._best = criterion.sign * best["score"]
            else:
                notice(f"From now on, best/ is chosen by {criterion.key}, starting afresh.")
        self._on_main(lambda: self._metrics.rewind(self._learner.step))

    def require_in_place(self) -> None:
        """Stop if the run has moved: a save would begin a second folder under the old name."""
        if not self._checkpoints.folder.is_dir():
            raise ImpastoError(
                f"{self._folder} was moved or deleted during training, so the run has stopped. "
                "It goes on from its last checkpoint with: impasto resume NEW_PLACE"
            )

    def log(self, row: Mapping[str, float], *, durable: bool) -> None:
        self._on_main(lambda: self._metrics.append(row, durable=durable))

    def offer_best(self, row: Mapping[str, float]) -> None:
        """Save the model as best/ if `row` has the best score. Call it in `Validator.exported`."""
        if self._criterion is None or self._criterion.key not in row:
            return
        key = self._criterion.key
        self._latest = self._criterion.sign * row[key]
        if self._latest < self._best:
            self._best = self._latest
            model = self._learner.recipe.model
            facts: Any = {"step": self._learner.step, "score": row[key], "by": key}
            if self._criterion.method:
                facts["method"] = self._criterion.method
            self._on_main(lambda: save_model(model, self._folder / "best", **facts))

    def recommend_best(self) -> None:
        """Say so if the latest model is clearly worse than the best, as when it has overfitted."""
        if self._criterion and self._latest and self._latest > self._best + 0.02 * abs(self._best):
            latest, best = (self._criterion.sign * score for score in (self._latest, self._best))
            notice(
                f"On held-out data, the last model scores {latest:.4g} and the best one "
                f"{best:.4g}. To use the best, name {quoted(self._folder / 'best')}"
            )

    def save(self, progress: Progress) -> None:
        self.checkpoint(progress)
        self.export()

    def checkpoint(self, progress: Progress) -> None:
        learner = self._learner
        state = self._learner.state_dict()
        counts: dict[str, Any] = {
            "step": learner.step,
            "skipped": learner.skipped,
            "samples_seen": learner.samples_seen,
        }
        self._checkpoints.save(learner.step, state, counts | progress._asdict(), learner.world)
        self._unpruned = True

    def store_length(self, progress: Progress) -> None:
        """Write a new length into the restored checkpoint. Other new settings leave no mark."""
        step = self._learner.step
        before = self._on_main(self._checkpoints.progress)
        self._on_main(partial(self._checkpoints.amend, step, progress._asdict()))
        self._before_length = before

    def undo_unused_length(self) -> None:
        """Take back `store_length`, if no step was saved since. Only the main process calls it."""
        before = self._before_length
        if before and before["step"] and self._checkpoints.steps()[-1:] == [before["step"]]:
            with suppress(ImpastoError):  # the failure that has led here is the one to report
                self._checkpoints.amend(before["step"], before)

    def forget_later_rows(self) -> None:
        """Drop what an extension has logged, if it was given up before its first checkpoint."""

        def rewind() -> None:
            if any(row["step"] > self._learner.step for row in self._metrics.rows()):
                self._metrics.rewind(self._learner.step)

        self._on_main(rewind)

    def export(self) -> None:
        model = self._learner.recipe.model
        step = self._learner.step
        with self._validator.exported(on_device=False):
            self._on_main(lambda: save_model(model, self._folder / "model", step=step))

    def repair_model(self) -> None:
        """Export, unless model/ is whole and of this step: no weight changes without a step."""
        if not self._on_main(self._is_model_current):
            self.export()

    def _is_model_current(self) -> bool:
        model = self._learner.recipe.model
        if self._step_of_model() != self._learner.step:
            return False
        if not isinstance(model, Model):
            return True
        return describe(model) == read_json(self._folder / "model" / CONFIG)

    def _step_of_model(self) -> int | None:
        """The step of the weights in model/. None if it is missing or damaged."""
        try:
            if isinstance(self._learner.recipe.model, Model):
                read_json(self._folder / "model" / CONFIG)
            return int(read_tensors(self._folder / "model" / WEIGHTS)[1]["step"])
        except Damaged:
            return None

    def keep_finished(self, planned: int) -> None:
        """If the run has been at its `planned` end, keep that model before training goes on."""
        step = self._on_main(self._step_of_model)
        # model/ is ahead of the learner if the last checkpoint was damaged.
        if step is None or step < planned:
            if self._learner.step < planned:
                return
            self.export()
            step = self._learner.step
        kept = self._on_main(partial(keep_finished_model, self._folder, step))
        notice(f"The model at which this run had finished is kept as {quoted(kept)}")

    def prune(self, *, always: bool = False) -> None:
        """Delete old checkpoints. Only a step after a save is it known that the new one is good."""
        if self._unpruned or always:
            self._on_main(self._prune)
        self._unpruned = False

    def _prune(self) -> None:
        self.require_in_place()
        try:
            spare = self._last_good() if self._learner.streaks else None
            for path in self._checkpoints.outdated(self._keep, spare=spare):
                with self._unless_in_use(path):
                    if path.is_dir():
                        shutil.rmtree(path)
                    else:
                        path.unlink()
            for name in ("checkpoints", "model", "best", "previews"):
                with self._unless_in_use(self._folder / name):
                    remove_leftovers(self._folder / name)
        except OSError as error:
            raise cannot_write(self._folder, error) from error

    @contextmanager
    def _unless_in_use(self, path: Path) -> Iterator[None]:
        """Windows refuses to delete a file that another program, such as a scanner, has open."""
        try:
            yield
        except PermissionError as error:
            if path not in self._in_use:
                self._in_use.add(path)
                warn(
                    f"cannot delete {error.filename or path}, which another program may have open. "
                    "The run goes on, and tries again after its next checkpoint."
                )

    def roll_back(self) -> None:
        """Return to the last good checkpoint, and set the later ones aside."""

        def set_aside() -> None:
            good = self._last_good()
            for step in self._checkpoints.steps():
                if step > good:
                    self._checkpoints.set_aside(step, "diverged")

        self._on_main(set_aside)
        self.restore()
        self.repair_model()

    def _last_good(self) -> int:
        """The newest checkpoint from before the skipping began; failing that, the oldest."""
        start = min(first for _, first in self._learner.streaks.values())
        steps = self._checkpoints.steps()
        return max((step for step in steps if step < start), default=steps[0])
