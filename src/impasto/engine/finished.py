"""RUN/finished-STEP: the models at which a run had finished before it was extended."""

import filecmp
import itertools
import os
import re
import shutil
from pathlib import Path

from impasto.storage.atomic import PARTIAL, cannot_write, sync_folder
from impasto.storage.model_folder import WEIGHTS


def finished_models(run: Path) -> list[Path]:
    """The model folders that extensions of a run have kept, by their step."""
    models = []
    for path in run.glob("finished-*"):
        match = re.fullmatch(r"finished-(\d+)(?:-(\d+))?", path.name)
        if match and (path / WEIGHTS).is_file():
            models.append((int(match[1]), int(match[2] or 1), path))
    return [path for _, _, path in sorted(models)]


def keep_finished_model(run: Path, step: int) -> Path:
    """Copy model/, which holds the weights of `step`, to a folder that training never writes.

    The copy appears whole or not at all, and a second call finds it.
    """
    model = run / "model"
    aside = run / f".finished{PARTIAL}"
    try:
        # A run that goes back to an earlier checkpoint can finish at one step twice.
        for number in itertools.count(1):
            kept = run / (f"finished-{step}" if number == 1 else f"finished-{step}-{number}")
            if not kept.exists():
                break
            if (kept / WEIGHTS).is_file() and filecmp.cmp(kept / WEIGHTS, model / WEIGHTS, False):
                return kept
        shutil.rmtree(aside, ignore_errors=True)
        hidden = shutil.ignore_patterns(".*", "__pycache__")
        shutil.copytree(model, aside, ignore=hidden, copy_function=_copy_durably)
        sync_folder(aside)
        aside.rename(kept)
        sync_folder(run)
    except OSError as error:
        shutil.rmtree(aside, ignore_errors=True)
        raise cannot_write(run / f"finished-{step}", error) from error
    return kept


def _copy_durably(source: str, target: str) -> None:
    shutil.copyfile(source, target)
    with open(target, "rb+") as file:
        os.fsync(file.fileno())
