"""The results of `eval` that a run keeps: the latest for each model, data and options."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from impasto.core.errors import listed
from impasto.evaluation.scores import Scores
from impasto.io.writing.pictures import save_png
from impasto.io.writing.sheets import contact_sheet
from impasto.migrations.scores import upgraded_result
from impasto.storage.atomic import Damaged, check_version, read_json, write_json

VERSION = 1


def read_scores(run: Path) -> list[dict[str, Any]]:
    path = run / "evaluation" / "scores.json"
    try:
        content = read_json(path)
    except Damaged:
        return []  # `eval` has not run; or they are lost, and it gives them again
    check_version(path, content.get("format_version"), VERSION)
    return [upgraded_result(result) for result in content["results"]]


def store_scores(run: Path, result: dict[str, Any]) -> None:
    """Add a result of `eval`, in place of any earlier one of the same model, data and options."""
    result = json.loads(json.dumps(result))  # as it will be read back, with lists for tuples
    keys = ("model", "data", "reverse", "options")
    others = []
    for old in read_scores(run):
        if any(old[key] != result[key] for key in keys):
            others.append(old)
        elif old["step"] == result["step"]:  # scores that were not asked for again still hold
            if old["metrics"].keys() - result["metrics"].keys():
                warnings = [*old["warnings"], *result["warnings"]]
                result = result | {"warnings": list(dict.fromkeys(warnings))}
            result = result | {key: old[key] | result[key] for key in ("metrics", "methods")}
    content = {"format_version": VERSION, "results": [*others, result]}
    write_json(run / "evaluation" / "scores.json", content)


def keep_scores(run: Path, step: int, scores: Scores) -> None:
    """Store the scores of an evaluation in training. They name no data, as that is the run's."""
    for name, sheet in scores.sheets.items():
        save_png(contact_sheet(sheet), run / "evaluation" / "model" / f"{name}.png")
    facts = {"model": "model", "step": step, "data": [], "reverse": False, "options": {}}
    found = {"metrics": scores.metrics, "methods": scores.methods, "warnings": scores.warnings}
    store_scores(run, facts | found)


def options_in_words(options: Mapping[str, Any]) -> list[str]:
    def shown(value: Any) -> str:
        return listed(list(map(str, value)), 3) if isinstance(value, list) else str(value)

    return [f"{name}={shown(value)}" for name, value in sorted(options.items())]


def in_words(method: Mapping[str, Any]) -> str:
    """How a score was measured, and what it compares with."""
    counts = "1 sample" if method["samples"] == 1 else f"{method['samples']:,} samples"
    if "real_samples" in method:
        counts += f" against {method['real_samples']:,}"
    compared = [f"{k.replace('_', ' ')} {v:.4g}" for k, v in method.items() if k.startswith("of_")]
    parts = [*compared, counts, method.get("backbone"), method.get("resizing")]
    parts += options_in_words(method.get("options", {}))
    return "; ".join(filter(None, parts))
