"""`info`: what a run or a model is."""

import math
from pathlib import Path
from typing import Any

from safetensors import safe_open

from impasto.core import catalog
from impasto.core.errors import UserError
from impasto.engine.checkpoints import Checkpoints
from impasto.engine.failure_file import read_failure
from impasto.engine.finished import finished_models
from impasto.interop.importing.record import read_record
from impasto.planning.stages import Stages
from impasto.reports.overviews import warnings_of
from impasto.runs import folder
from impasto.storage import model_folder
from impasto.storage.atomic import read_header
from impasto.storage.outputs import PathLike


def info(model: PathLike) -> dict[str, Any]:
    """Recipe, progress, sizes, classes, best score and warnings.

    `failure` is why the run has died, with the way out, and `kept` names the models at which it
    had finished before it was extended. For a model folder on its own, what only its run knows
    is None. One that was imported also has `imported`: where it is from, what came with it, and
    what did not.
    """
    path = Path(model).expanduser()
    _refuse_a_failure_without_a_model(path)
    model_path = model_folder.find_model(model)
    description = model_folder.read_description(model_path)
    weights = model_path / model_folder.WEIGHTS
    saved = read_header(weights)
    with safe_open(weights, framework="pt") as file:
        count = sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
    tokenizer = description["data"].get("tokenizer")
    text = description["data"].get("text")
    summary = {
        "recipe": description["type"],
        "model": description["type"],
        "step": saved["step"],
        "steps": None,
        "finished": None,
        "seconds": None,
        "parameters": count,
        **description["data"],
        "tokenizer": tokenizer and {key: tokenizer[key] for key in ("type", "levels", "identity")},
        "text": text and {key: text[key] for key in ("encoder", "revision", "width")},
        "best": saved if saved["score"] is not None else None,
        "warnings": [],
        "failure": None,
        "kept": [],
    } | catalog.family_of("model", description["type"]).guide.describe(model_path)
    if record := read_record(model_path):
        summary["recipe"] = record.recipe
        summary["imported"] = record.model_dump(mode="json", exclude={"recipe", "settings"})
    progress = Checkpoints(path).progress() if folder.is_run(path) else None
    if progress:
        total = progress["steps"]
        summary |= {
            "recipe": folder.read_config(path)[0],
            "steps": total,
            "finished": total is not None and progress["step"] >= total,
            "seconds": progress["seconds"],
            "best": model_folder.read_provenance(path / "best"),
            "warnings": summary["warnings"] + warnings_of(path, progress),
            "failure": read_failure(path, named=True),
            "kept": [kept.name for kept in finished_models(path)],
        }
    return summary


def _refuse_a_failure_without_a_model(run: Path) -> None:
    """Give the reason why a run has no model, if it died in its first stage or its first save."""
    if (run / "model" / model_folder.WEIGHTS).exists():
        return
    failure = read_failure(run, named=True)
    stages = Stages.read(run)
    if failure is None and stages is not None:
        failure = read_failure(run / stages.first, named=True)
    if failure is not None:
        raise UserError(f"{run} has no model yet, and has failed. {failure}")
