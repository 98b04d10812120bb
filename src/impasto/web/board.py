"""The cards of the page Runs: what a run's files and its job say of it, and what can be done."""

import hashlib
import os
import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from impasto.core.errors import UserError
from impasto.reports.overviews import overview, stages_before_the_second
from impasto.runs.locks import is_held
from impasto.web.goals import grows
from impasto.web.jobs import Job, Queue, error_in
from impasto.web.library import Library

TRAINING = "train", "resume"
_ACTIVE = "waiting", "starting", "training", "stopping"
# A file is renamed into its folder, so all but the log change their folder's time too.
_WATCHED = "", "metrics.jsonl", "checkpoints", "previews", "model", "config.yaml", "data.json"
_REMEDY = re.compile(r"impasto resume RUN((?: [a-z_.]+=\d[\d.e+-]*(?<=\d))+)")
_KILLED = (
    "Its process was ended from outside: the machine ran out of memory or was restarted, or "
    "someone killed it. What it had saved is intact."
)


@dataclass
class Card:
    name: str
    path: Path
    state: str
    """waiting or stopping, or else the state of its `Overview`."""
    recipe: str
    job: Job | None = None
    has_begun: bool = False
    """Whether its folder is a run yet."""
    has_model: bool = False
    progress: float = 0
    figures: dict[str, str] = field(default_factory=dict)
    preview: Path | None = None
    doing: str = ""
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def is_active(self) -> bool:
        return self.state in _ACTIVE

    @property
    def remedy(self) -> dict[str, str]:
        """The settings with which the text of its failure says to resume."""
        match = _REMEDY.search(" ".join(self.problems))
        pairs = (word.partition("=") for word in match[1].split()) if match else ()
        return {key: value for key, _, value in pairs}

    @property
    def actions(self) -> list[str]:
        """What its card offers, the likeliest first."""
        actions = []
        if self.is_active:
            if self.job and self.job.is_alive and self.state != "stopping":
                actions.append("stop")
        elif not self.has_begun:
            actions += ["repeat", "forget"]
        elif self.state != "finished":
            if self.remedy:
                actions.append("mend")
            if self.state != "damaged" or all("Resume the run" in text for text in self.problems):
                actions.append("resume")
        if self.has_model:
            if self.state in ("finished", "stopped"):
                actions += ["extend", "grow"] if grows(self.recipe) else ["extend"]
            actions.append("export")
        return actions


class Board:
    def __init__(self, library: Library, queue: Queue) -> None:
        self._library, self._queue = library, queue
        self._card = lru_cache(512)(self._read)

    def look(self) -> tuple[list[Card], str]:
        """The cards, and a hash that changes with them. No unchanged run is read again.

        Those under way come first, in their turn, and then the others from the newest on.
        """
        jobs = self._queue.latest(*TRAINING)
        runs = list(self._library.runs().values())
        unborn = [path for path, job in jobs.items() if path not in runs and self._is_unborn(job)]
        stamps = {path: _stamp(path, jobs.get(path)) for path in (*reversed(unborn), *runs)}
        cards = []
        for path, stamp in stamps.items():
            job = jobs.get(path)
            cards.append(self._card(path, job.folder if job else None, path in runs, stamp))
        active = [card for card in cards if card.is_active]
        active.sort(key=lambda card: (card.job.folder.name if card.job else "", card.name))
        cards = active + [card for card in cards if not card.is_active]
        return cards, hashlib.sha256(ascii(stamps).encode()).hexdigest()[:16]

    def _is_unborn(self, job: Job) -> bool:
        """For a job whose folder is no run: whether it has yet to make one here, or could not."""
        is_here = job.subject.parent == self._library.places.new_runs
        return is_here and job.arguments[0] == "train" and job.state != "done"

    def card(self, name: str) -> Card:
        cards, _ = self.look()
        for card in cards:
            if card.name == name:
                return card
        raise UserError("There is no such run here. It may have been moved.")

    def _read(self, path: Path, job_folder: Path | None, has_begun: bool, _stamp: object) -> Card:
        job = Job.read(job_folder) if job_folder else None
        name = self._library.name(path)
        card = Card(name, path, "stopped", job.arguments[1] if job else "", job, has_begun)
        if has_begun:
            run = overview(path, name)
            card.state, card.recipe, card.progress = run.state, run.recipe, run.progress or 0
            card.figures = dict(run.figures)
            card.problems, card.warnings = list(run.problems), list(run.warnings)
            card.has_model = self._library.is_model(path / "model")
            if run.previews:
                by_step = next(iter(run.previews.values()))
                card.preview = by_step[max(by_step)]
        if job:
            _add_job(card, job)
        return card


def _add_job(card: Card, job: Job) -> None:
    """Add what only the job knows: that the run waits, or why it has ended without a record."""
    state = job.state
    if state in ("waiting", "stopping"):
        card.state, card.problems = state, []
    elif state == "running":
        if card.state == "finished" and _changed(card.path / "checkpoints") > job.began():
            card.state = "training"  # its last files are being written
        elif card.state != "training":
            card.state, card.problems = "starting", []
            card.doing = job.tail().rpartition("\n")[2]
    elif card.is_active or card.problems or _has_gone_on(card.path, job):
        return
    elif state == "failed":
        card.problems = [error_in(job.tail())]
        card.state = "finished" if card.state == "finished" else "failed"
    elif state == "killed" and card.state != "finished":
        card.problems = [_KILLED]


def _has_gone_on(run: Path, job: Job) -> bool:
    """Whether another command has begun on the run since. Each writes its data.json."""
    return _changed(run / "data.json") > job.last_alive()


def _stamp(run: Path, job: Job | None) -> tuple[object, ...]:
    folders = [run]
    if stages := stages_before_the_second(run):
        folders.append(run / stages.first)
    times = [_changed(folder / name) for folder in folders for name in _WATCHED]
    return (*times, is_held(run), job and (job.folder.name, job.state, job.log_size()))


def _changed(path: Path) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0
