"""Gathering what the pages show of a run, from files that may be damaged or being written."""

import math
import re
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from impasto.core.errors import ImpastoError, listed
from impasto.core.settings import Tree
from impasto.core.specs import DataSpec
from impasto.data.kind import kind_of
from impasto.engine.checkpoints import Checkpoints
from impasto.engine.health_checks import read_warnings
from impasto.engine.writers import MetricsFile, duration
from impasto.runs import folder
from impasto.runs.pages.overview import Overview
from impasto.runs.scores import in_words, options_in_words, read_scores
from impasto.storage.atomic import Damaged, read_header, read_json, read_tensors
from impasto.storage.model_folder import CONFIG, WEIGHTS, read_provenance

T = TypeVar("T")

_LARGEST_VERIFIED = 2**27
"""Bytes. Of a larger file, only the header is checked."""
_SECTIONS = {"data", "train", "optimizers", "ema", "checkpoint"}


class _Reader:
    """Reads a run's files one by one, following no link, and notes what is wrong with any."""

    def __init__(self, run: Path) -> None:
        self.run, self.problems = run, list[str]()

    def has(self, path: Path) -> bool:
        return path.exists() and path.resolve().is_relative_to(self.run.resolve())

    def __call__(self, name: str, read: Callable[[], T], otherwise: Any) -> T:
        try:
            return read() if self.has(self.run / name) else otherwise
        except ImpastoError as error:
            self.problems.append(str(error))
        except (OSError, LookupError, TypeError, ValueError, AttributeError, RecursionError):
            self.problems.append(f"{self.run / name} is damaged. Restore it from a copy.")
        return otherwise


def overview(run: Path, name: str, is_training: bool | None = None) -> Overview:
    """The trainer says whether it `is_training`. Others ask its lock, and check its files."""
    read = _Reader(run)
    if is_training is None:
        is_training = folder.is_held(run)
        _check_files(read)
    settings = read("config.yaml", lambda: (run / "config.yaml").read_text("utf-8", "replace"), "")
    progress = read("checkpoints", lambda: _progress(run), {})
    rows = read("metrics.jsonl", lambda: _rows(run, read.problems), [])
    total, step = (
        progress.get("steps"),
        max([progress.get("step", 0), *(r["step"] for r in rows[-1:])]),
    )
    if total is not None and progress["step"] >= total:
        state = "finished"
    elif is_training:
        state = "training" if step else "starting"
    else:
        state = "stopped"

    figures = {"step": f"{step:,} of {total:,}" if total else f"{step:,}"}
    figures |= {"time": duration(_seconds(progress, rows, settings))} if progress else {}
    figures |= {"examples/s": f"{rows[-1]['images_per_second']:,.0f}"} if rows else {}
    figures |= read("best", lambda: _best(run), {})
    lasting = read("checkpoints", lambda: warnings_of(run, progress) if progress else [], [])
    scores, of_scores = read("evaluation/scores.json", lambda: _scores(run), ({}, []))
    past = read("warnings.json", lambda: _past_warnings(run), [])
    data = read("data.json", lambda: _data(run), {"data.json": "cannot be read"})
    sheets = filter(read.has, sorted(run.glob("evaluation/*/neighbours.png")))
    return Overview(
        name=name,
        recipe="".join(re.findall(r"^recipe: (?:.*[/\\])?(.*?)['\"]?$", settings, re.M)),
        state="damaged" if read.problems and not is_training else state,
        progress=min(1, step / total) if total else None,
        figures=figures,
        rows=rows,
        previews=_previews(read, step),
        problems=list(dict.fromkeys(read.problems)),
        warnings=[*lasting, *of_scores],
        past_warnings=past,
        scores=scores,
        pictures={f"The likeliest copies of {path.parent.name}/": path for path in sheets},
        data=data,
        settings=settings,
    )


def _check_files(read: _Reader) -> None:
    run, checkpoints = read.run, Checkpoints(read.run)
    newest = [checkpoints.path(step) for step in checkpoints.steps()[-1:]]
    names = "config.yaml", "warnings.json", "evaluation/scores.json", f"model/{CONFIG}"
    for path in (*newest, run / "model" / WEIGHTS, *(run / name for name in names)):
        read(path.relative_to(run).as_posix(), partial(_check, path), None)


def _check(path: Path) -> None:
    status = path.stat()
    _check_once(path, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=4096)
def _check_once(path: Path, size: int, _changed: int) -> None:
    if path.suffix == ".json":
        read_json(path)
    elif path.suffix == ".yaml":
        if not folder.read_config(path.parent)[1].keys() >= _SECTIONS:
            raise Damaged(f"{path} is cut off. Restore it from a copy.")
    else:
        (read_tensors if size <= _LARGEST_VERIFIED else read_header)(path)


def _progress(run: Path) -> Tree:
    found = Checkpoints(run).progress()
    if found is None:
        return {}
    steps = None if found["steps"] is None else int(found["steps"])
    counts = {key: int(found[key]) for key in ("step", "skipped")}
    return counts | {"steps": steps, "seconds": float(found["seconds"])}


def _rows(run: Path, problems: list[str]) -> list[Tree]:
    def is_number(value: Any) -> bool:
        return isinstance(value, int | float) and math.isfinite(value)

    log = MetricsFile(run)
    rows = [{key: value for key, value in row.items() if is_number(value)} for row in log.rows()]
    whole = [row for row in rows if row.keys() >= {"step", "images_per_second"}]
    # A last line may be one that is being written, or that a crash has cut short.
    if lost := max(len(rows), log.path.read_bytes().count(b"\n") - 1) - len(whole):
        problems.append(f"{log.path} has {lost:,} rows that are not whole. The curves lack them.")
    return whole


def _seconds(progress: Tree, rows: list[Tree], settings: str) -> float:
    """Those of the newest checkpoint, and what the steps since have taken at their logged speed."""
    batch = re.search(r"^train:\n(?:  .*\n)*?  batch_size: (\d+)", settings, re.M)
    seconds, step = progress["seconds"], progress["step"]
    for row in rows:
        if batch and row["step"] > step and row["images_per_second"] > 0:
            seconds += (row["step"] - step) * int(batch[1]) / row["images_per_second"]
            step = row["step"]
    return float(seconds)


def _best(run: Path) -> dict[str, str]:
    best = read_provenance(run / "best")
    name = f"best {best.get('by', 'score')}" if best else ""
    return {name: f"{best['score']:.4g} at {best['step']:,}"} if best else {}


def _past_warnings(run: Path) -> list[str]:
    past = (entry for entry in read_warnings(run) if entry["until"] is not None)
    return ["From step {since} to {until}, {text}".format(**entry) for entry in past]


def _previews(read: _Reader, step: int) -> dict[str, dict[int, Path]]:
    """Find the previews by name and step, with those of the exported weights first."""
    found: dict[str, dict[int, Path]] = {}
    for path in read.run.glob("previews/*.png"):
        match = re.fullmatch(r"(.+)-(\d{8,})", path.stem)
        if match and int(match[2]) <= step and read.has(path):
            found.setdefault(match[1], {})[int(match[2])] = path
    return dict(
        sorted(found.items(), key=lambda p: (p[0].startswith(("batch-", "live-", "codes")), p[0]))
    )


def _scores(run: Path) -> tuple[dict[str, list[Any]], list[str]]:
    """The scores under their headings, and what `eval` warned of."""
    scores, warnings = {}, []
    for result in read_scores(run):
        data = listed([Path(root).name for root in result["data"]]) or "held-out data"
        notes = ["from B to A"] * result["reverse"] + options_in_words(result.get("options", {}))
        title = ", ".join([f"{result['model']}/ at step {result['step']}", f"on {data}", *notes])
        methods = result["methods"]
        scores[title] = [(n, float(v), in_words(methods[n])) for n, v in result["metrics"].items()]
        warnings += [f"Of the scores: {text}" for text in result.get("warnings", ())]
    return scores, list(dict.fromkeys(warnings))


def _data(run: Path) -> dict[str, str]:
    record = folder.read_data_record(run)
    spec = DataSpec.model_validate(record["spec"])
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
