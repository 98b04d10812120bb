"""Gathering what the pages show of a run. No absolute path is among it."""

import math
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from impasto.core.errors import ImpastoError, listed
from impasto.core.settings import Tree, flatten
from impasto.data.kind import kind_of
from impasto.engine.checkpoints import Checkpoints
from impasto.engine.finished import finished_models
from impasto.engine.health_checks import read_warnings
from impasto.engine.progress_display import duration
from impasto.planning.stages import Stages
from impasto.planning.yaml_settings import read_yaml
from impasto.reports.pages.overview import Overview
from impasto.reports.pages.paths import PathHider
from impasto.runs import folder
from impasto.runs.inspection import Inspection
from impasto.runs.locks import is_held
from impasto.runs.record import read_changes
from impasto.runs.scores import in_words, options_in_words, read_scores
from impasto.storage.model_folder import STAGES, read_provenance
from impasto.storage.specs import read_spec


def overview(run: Path, name: str, is_training: bool | None = None) -> Overview:
    """Gather what is shown of a run. Without `is_training`, its lock and files are checked."""
    stages = stages_before_the_second(run)
    if stages is None:
        return _overview(Inspection(run, is_training), name)
    if is_training is None and is_held(run):
        is_training = True  # between two stages, only the whole run's lock is held
    files = Inspection(run / stages.first, is_training)
    first = _overview(files, name)
    state = first.state
    if state == "finished":
        state = "training" if files.is_training else "stopped"
    return replace(
        first,
        recipe=recipe_title(stages.recipe),
        state=state,
        progress=stages.share * (first.progress or 0),
        figures={"stage": f"1 of 2, the {stages.first}", **first.figures},
    )


def stages_before_the_second(run: Path) -> Stages | None:
    """The stages of a run that has so far only the first of its two. None for any other run."""
    if (run / "config.yaml").exists() or (run / STAGES).is_symlink():
        return None
    try:
        stages = Stages.read(run)
    except ImpastoError:
        return None
    return None if stages is None or (run / stages.first).is_symlink() else stages


def recipe_title(recipe: object) -> str:
    """A recipe's name as others may see it: for a class in a file, without the folders."""
    return re.sub(r".*[/\\]", "", str(recipe))


def _overview(files: Inspection, name: str) -> Overview:
    run = files.run
    read = files.read
    total = files.progress.get("steps")
    settings = read("config.yaml", lambda: (run / "config.yaml").read_text("utf-8", "replace"), "")
    config = dict(read("config.yaml", lambda: list(flatten(read_yaml(run / "config.yaml"))), []))
    figures = _figures(files, config.get("train.batch_size"))
    warnings = read("checkpoints", partial(warnings_of, run, files.progress), [])
    scores, score_warnings = read("evaluation/scores.json", partial(_scores, run), ({}, []))
    past = read("warnings.json", partial(_past_warnings, run), [])
    changes = read("changes.json", partial(_changes, run), [])
    data = read("data.json", partial(_data, run), {"data.json": "cannot be read"})
    sheets = filter(files.has, sorted(run.glob("evaluation/*/neighbours.png")))
    problems = [files.failure] if files.failure else []
    hide = PathHider(_named_paths(files, config), run)
    return Overview(
        name=hide(name),
        recipe=recipe_title(config.get("recipe", "")),
        state=files.state,
        progress=min(1, files.step / total) if total else None,
        figures=figures,
        rows=[{k: v for k, v in row.items() if math.isfinite(v)} for row in files.rows],
        previews=_previews(files),
        problems=[hide(text) for text in (*problems, *files.problems)],
        warnings=[hide(text) for text in (*warnings, *score_warnings)],
        past_warnings=[hide(text) for text in past],
        scores={
            hide(title): [(score, value, hide(method)) for score, value, method in rows]
            for title, rows in scores.items()
        },
        pictures={f"The likeliest copies of {path.parent.name}/": path for path in sheets},
        data={fact: hide(text) for fact, text in data.items()},
        settings=hide(settings),
        changes=[hide(text) for text in changes],
    )


def _named_paths(files: Inspection, config: Tree) -> list[object]:
    """The run's data and all the values of its settings, among which are its paths."""
    run = files.run
    roots = files.read("data.json", lambda: folder.read_data_record(run)["roots"], [])
    changes = files.read("changes.json", partial(read_changes, run), [])
    return [*roots, *config.values(), *(c["old"] for c in changes)]


def _figures(files: Inspection, batch_size: object) -> dict[str, str]:
    total = files.progress.get("steps")
    figures = {"step": f"{files.step:,} of {total:,}" if total else f"{files.step:,}"}
    if files.progress:
        figures["time"] = duration(_seconds(files.progress, files.rows, batch_size))
    if files.rows:
        figures["examples/s"] = f"{files.rows[-1]['images_per_second']:,.0f}"
    figures |= files.read("best", partial(_best, files.run), {})
    if kept := finished_models(files.run):
        figures["kept"] = listed([f"{path.name}/" for path in kept])
    return figures


def _changes(run: Path) -> list[str]:
    return [
        "After step {step}, {key} went from {old} to {new}.".format(**c) for c in read_changes(run)
    ]


def _seconds(progress: Tree, rows: list[Tree], batch_size: object) -> float:
    """The training time: that of the newest checkpoint, and later steps at their logged speed."""
    seconds, step = progress["seconds"], progress["step"]
    for row in rows:
        if isinstance(batch_size, int) and row["step"] > step and row["images_per_second"] > 0:
            seconds += (row["step"] - step) * batch_size / row["images_per_second"]
            step = row["step"]
    return float(seconds)


def _best(run: Path) -> dict[str, str]:
    best = read_provenance(run / "best")
    if not best:
        return {}
    return {f"best {best.get('by', 'score')}": f"{best['score']:.4g} at {best['step']:,}"}


def _past_warnings(run: Path) -> list[str]:
    past = (entry for entry in read_warnings(run) if entry["until"] is not None)
    return ["From step {since} to {until}, {text}".format(**entry) for entry in past]


def _previews(files: Inspection) -> dict[str, dict[int, Path]]:
    """Find the previews by name and step, with those of the exported weights first."""
    previews: dict[str, dict[int, Path]] = {}
    for path in files.run.glob("previews/*.png"):
        match = re.fullmatch(r"(.+)-(\d{8,})", path.stem)
        if match and int(match[2]) <= files.step and files.has(path):
            previews.setdefault(match[1], {})[int(match[2])] = path
    names = sorted(previews, key=lambda name: (name.startswith(("batch-", "live-", "codes")), name))
    return {name: previews[name] for name in names}


def _scores(run: Path) -> tuple[dict[str, list[Any]], list[str]]:
    """The scores under their headings, and what `eval` warned of."""
    scores = {}
    warnings = []
    for result in read_scores(run):
        data = listed([Path(root).name for root in result["data"]]) or "held-out data"
        notes = ["from B to A"] if result["reverse"] else []
        notes += options_in_words(result["options"])
        title = ", ".join([f"{result['model']}/ at step {result['step']}", f"on {data}", *notes])
        methods = result["methods"]
        scores[title] = [(n, float(v), in_words(methods[n])) for n, v in result["metrics"].items()]
        warnings += [f"Of the scores: {text}" for text in result["warnings"]]
    return scores, list(dict.fromkeys(warnings))


def _data(run: Path) -> dict[str, str]:
    record = folder.read_data_record(run)
    spec = read_spec(record["spec"])
    facts = {"from": listed(record["roots"]) or "a PyTorch dataset"}
    if counts := record.get("counts"):
        facts["examples"] = "{train:,} to train on, {held_out:,} held out".format(**counts)
    facts |= kind_of(spec).describe(spec)
    facts["classes"] = listed(spec.classes, 50)
    facts["captions"] = "; ".join(spec.text.captions[:5]) if spec.text else ""
    parts = (part for part in (record, *record.values()) if isinstance(part, dict))
    skipped = [entry for part in parts for entry in part.get("skipped", ())]
    facts["skipped"] = listed([f"{Path(path).name} ({reason})" for path, reason in skipped], 10)
    return {name: text for name, text in facts.items() if text}


def warnings_of(run: Path, progress: dict[str, Any]) -> list[str]:
    """The warnings that still hold for a run, whose newest checkpoint has this `progress`."""
    lasting = {entry["name"]: entry for entry in read_warnings(run) if entry["until"] is None}
    warnings = [f"Since step {entry['since']}, {entry['text']}" for entry in lasting.values()]
    if progress.get("skipped") and "skips" not in lasting:
        warnings.append(
            f"{progress['skipped']} updates were skipped, as their numbers were not finite. A few "
            "are normal with fp16; if there are many, lower the learning rate."
        )
    for path in sorted(Checkpoints(run).folder.glob("step-*")):
        if path.suffix in (".damaged", ".diverged"):
            warnings.append(f"{path.name} was set aside as {path.suffix[1:]}; it can be deleted.")
    return warnings
