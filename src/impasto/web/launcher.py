"""Starting the page's commands, once each, in their turn."""

import itertools
import os
import re
from contextlib import suppress
from pathlib import Path

from impasto.core.devices import choose_device
from impasto.core.errors import ImpastoError, UserError
from impasto.core.settings import lookup
from impasto.planning.job import Job as Training
from impasto.runs.locks import is_held
from impasto.training.resuming import stored_settings
from impasto.web.jobs import Job, Queue
from impasto.web.library import Library
from impasto.web.orders import Order


class Launcher:
    def __init__(self, library: Library, queue: Queue) -> None:
        self._library, self._queue = library, queue

    def start(self, order: Order, *, is_new: bool = False) -> None:
        """Queue a command. With `is_new`, its folder must not exist yet."""
        arguments = order.arguments()
        if self._library.trust_code and arguments[0] == "resume":
            arguments.append("--trust-code")
        self._start(arguments, order.subject, is_new=is_new)

    def free_name(self, wanted: str) -> str:
        """A name like `wanted` that no run has, and no job is about to give one."""
        stem = re.sub(r"[\W_]+", "-", wanted)[:40].strip("-") or "run"
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        folders = (self._library.places.new_runs / name for name in names)
        taken = self._queue.under_way()
        return next(path.name for path in folders if not (os.path.lexists(path) or path in taken))

    def repeat(self, job: Job) -> None:
        self._start(job.arguments, job.subject, is_new=False)

    def _start(self, arguments: list[str], subject: Path, *, is_new: bool) -> None:
        device = str(choose_device(self._library.device))
        with self._queue.locked():
            is_queued = subject in self._queue.under_way()
            if is_new and (is_queued or os.path.lexists(subject)):
                raise UserError(f"There is a run called {subject.name} already. Give another name.")
            if is_queued or is_held(subject):
                raise UserError(f"{subject.name} is under way already.")
            runs = self._library.runs().values()
            busy = [run for run in runs if is_held(run) and _device_of(run) in (device, None)]
            self._queue.add(arguments, subject, device, busy)


def _device_of(run: Path) -> str | None:
    """Where a run trains, if that can be told."""
    with suppress(ImpastoError):
        settings = stored_settings(Training(run, None, {}, (), None, False))
        return str(choose_device(str(lookup(settings, "train.device", "auto"))))
    return None
