"""`info`: what a run or a model is."""

import math
import os
from pathlib import Path
from typing import Any

from safetensors import safe_open

from impasto.core import catalog
from impasto.engine.checkpoints import Checkpoints
from impasto.interop.importing.record import read_record
from impasto.runs import folder
from impasto.runs.overviews import warnings_of
from impasto.storage import model_folder
from impasto.storage.atomic import read_header


def info(model: str | os.PathLike[str]) -> dict[str, Any]:
    """Recipe, progress, sizes, classes, best score and warnings.

    For a model folder on its own, what only its run knows is None. One that was imported also
    has `imported`: where it is from, what came with it, and what did not.
    """
    path = Path(model).expanduser()
    found = model_folder.find_model(path)
    description = model_folder.read_description(found)
    weights = found / model_folder.WEIGHTS
    saved = read_header(weights)
    with safe_open(weights, framework="pt") as file:
        count = sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
    inner, text = (description["data"].get(key) for key in ("tokenizer", "text"))
    summary = {
        "recipe": description["type"],
        "model": description["type"],
        "step": saved["step"],
        "steps": None,
        "finished": None,
        "seconds": None,
        "parameters": count,
        **description["data"],
        "tokenizer": inner and {key: inner[key] for key in ("type", "levels", "identity")},
        "text": text and {key: text[key] for key in ("encoder", "revision", "width")},
        "best": saved if saved["score"] is not None else None,
        "warnings": [],
    } | catalog.family_of("model", description["type"]).describe(found)
    if record := read_record(found):
        summary["recipe"] = record.recipe
        summary["imported"] = record.model_dump(mode="json", exclude={"recipe", "settings"})
    if folder.is_run(path) and (progress := Checkpoints(path).progress()):
        total = progress["steps"]
        summary |= {
            "recipe": folder.read_config(path)[0],
            "steps": total,
            "finished": total is not None and progress["step"] >= total,
            "seconds": progress["seconds"],
            "best": model_folder.read_provenance(path / "best"),
            "warnings": summary["warnings"] + warnings_of(path, progress),
        }
    return summary
