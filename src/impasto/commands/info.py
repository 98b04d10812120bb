"""`info`: what a run or a model is."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import safe_open

from impasto.core.errors import UserError
from impasto.engine.checkpoints import Checkpoints
from impasto.engine.health_checks import read_warnings
from impasto.interop.importing.record import read_record
from impasto.runs import folder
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
        flags = (name for name in file.keys() if re.fullmatch(r"levels\.\d+\.trained", name))  # noqa: SIM118
        untrained = [name.split(".")[1] for name in flags if not file.get_tensor(name)]
    inner, text = (description["data"].get(key) for key in ("tokenizer", "text"))
    if description["type"] in ("dvae", "vqvae"):
        with suppress(UserError):  # it may name a user's class, which is not to be run for this
            tokenizer = model_folder.load_model(found, trust_code=False)
            inner = tokenizer.described().model_dump(mode="json")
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
        "warnings": [f"Level {level} is untrained, so it cannot sample." for level in untrained],
    }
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


def warnings_of(run: Path, progress: dict[str, Any]) -> list[str]:
    lasting = {entry["name"]: entry for entry in read_warnings(run) if entry["until"] is None}
    warnings = [f"Since step {entry['since']}, {entry['text']}" for entry in lasting.values()]
    if progress["skipped"] and "skips" not in lasting:
        warnings.append(
            f"{progress['skipped']} updates were skipped, as their numbers were not finite. A few "
            "are normal with fp16; if there are many, lower the learning rate."
        )
    for path in sorted(Checkpoints(run).folder.glob("step-*")):
        if path.suffix in (".damaged", ".diverged"):
            warnings.append(f"{path.name} was set aside as {path.suffix[1:]}; it can be deleted.")
    return warnings
