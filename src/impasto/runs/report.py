"""report.html, and the overview of a run that it and the web page show."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from impasto.core.errors import listed
from impasto.core.specs import DataSpec
from impasto.data.kind import kind_of
from impasto.engine.checkpoints import Checkpoints
from impasto.engine.health_checks import read_warnings
from impasto.engine.loggers import Logger, Record
from impasto.engine.writers import MetricsFile, duration
from impasto.runs.folder import read_data_record
from impasto.runs.pages.overview import Overview, report
from impasto.runs.scores import in_words, read_scores
from impasto.storage.atomic import Damaged, write_text
from impasto.storage.model_folder import read_provenance

_SECONDS_UNTIL_THE_FIRST, _SECONDS_BETWEEN_REPORTS = 5, 10
_SECONDS_UNTIL_STOPPED = 120


class ReportLogger(Logger):
    """Rewrites report.html during training, in at most about a hundredth of the run's time."""

    name = "The report"

    def __init__(self, run: Path) -> None:
        self._run, self._due = run, time.monotonic() + _SECONDS_UNTIL_THE_FIRST

    def write(self, record: Record) -> None:
        if (began := time.monotonic()) >= self._due:
            write_report(self._run, is_training=True)
            self._due = began + max(_SECONDS_BETWEEN_REPORTS, 100 * (time.monotonic() - began))

    def close(self) -> None:
        if self._run.is_dir():  # it may have been moved
            write_report(self._run, is_training=False)


def bring_up_to_date(run: Path) -> None:
    """Rewrite a report that is older than the last checkpoint, as after a kill at the very end."""
    checkpoints, page = Checkpoints(run), run / "report.html"
    saved = max((checkpoints.path(step).stat().st_mtime for step in checkpoints.steps()), default=0)
    if not page.exists() or page.stat().st_mtime < saved:
        write_report(run, is_training=False)


def write_report(run: Path, *, is_training: bool | None = None) -> None:
    write_text(run / "report.html", report(overview(run, run.absolute().name, is_training)))


def overview(run: Path, name: str, is_training: bool | None = None) -> Overview:
    """Gather what the pages show of a run, following no link. A recent log counts as training."""
    log, progress = MetricsFile(run), Checkpoints(run).progress() or {}
    rows, total = list(log.rows()) if _is_inside(log.path, run) else [], progress.get("steps")
    settings = _text_of(run / "config.yaml", run)
    step = max([progress.get("step", 0), *(row["step"] for row in rows[-1:])])
    if is_training is None:
        is_training = bool(rows) and time.time() - log.path.stat().st_mtime < _SECONDS_UNTIL_STOPPED
    is_finished = total is not None and progress["step"] >= total
    figures = {"step": f"{step:,} of {total:,}" if total else f"{step:,}"}
    figures |= {"time": duration(progress["seconds"])} if progress else {}
    figures |= {"examples/s": f"{rows[-1]['images_per_second']:,.0f}"} if rows else {}
    if best := read_provenance(run / "best"):
        figures[f"best {best.get('by', 'score')}"] = f"{best['score']:.4g} at {best['step']:,}"
    past = [entry for entry in read_warnings(run) if entry["until"] is not None]
    sheets = (
        path for path in sorted(run.glob("evaluation/*/neighbours.png")) if _is_inside(path, run)
    )
    return Overview(
        name=name,
        recipe="".join(re.findall(r"^recipe: (?:.*[/\\])?(.*?)['\"]?$", settings, re.M)),
        state="finished" if is_finished else "training" if is_training else "stopped",
        progress=min(1, step / total) if total else None,
        figures=figures,
        rows=rows,
        previews=_previews(run, step),
        warnings=warnings_of(run, progress) if progress else [],
        past_warnings=["From step {since} to {until}, {text}".format(**entry) for entry in past],
        scores=dict(_scores(run)),
        pictures={f"The likeliest copies of {path.parent.name}/": path for path in sheets},
        data=_data(run),
        settings=settings,
    )


def _is_inside(path: Path, run: Path) -> bool:
    return path.resolve().is_relative_to(run.resolve())


def _text_of(path: Path, run: Path) -> str:
    with suppress(OSError):
        return path.read_text(encoding="utf-8", errors="replace") if _is_inside(path, run) else ""
    return ""


def _previews(run: Path, step: int) -> dict[str, dict[int, Path]]:
    """Find the previews by name and step, with those of the exported weights first."""
    found: dict[str, dict[int, Path]] = {}
    for path in run.glob("previews/*.png"):
        match = re.fullmatch(r"(.+)-(\d{8,})", path.stem)
        if match and int(match[2]) <= step and _is_inside(path, run):
            found.setdefault(match[1], {})[int(match[2])] = path
    return dict(
        sorted(found.items(), key=lambda p: (p[0].startswith(("batch-", "live-", "codes")), p[0]))
    )


def _scores(run: Path) -> Iterator[tuple[str, list[Any]]]:
    results = read_scores(run) if _is_inside(run / "evaluation" / "scores.json", run) else []
    for result in results:
        data = (
            listed([Path(root).name for root in result["data"]])
            if result["data"]
            else "held-out data"
        )
        way = ", from B to A" * result["reverse"]
        lines = [
            (n, value, in_words(result["methods"][n])) for n, value in result["metrics"].items()
        ]
        yield f"{result['model']}/ at step {result['step']}, on {data}{way}", lines


def _data(run: Path) -> dict[str, str]:
    try:
        record = read_data_record(run) if _is_inside(run / "data.json", run) else {}
        spec = DataSpec.model_validate(record["spec"])
    except (Damaged, KeyError, ValueError):
        return {"data.json": "cannot be read"}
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
