"""Runs compared: the settings that differ, and each score's mean and spread over seeds."""

import csv
import io
import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from impasto.core.errors import ImpastoError, listed
from impasto.core.notices import printable
from impasto.core.settings import Tree, flatten
from impasto.engine.checkpoints import Checkpoints
from impasto.engine.writers import MetricsFile
from impasto.runs import code, folder
from impasto.runs.pages.charts import number
from impasto.runs.pages.markup import Html, tag
from impasto.runs.pages.overview import style
from impasto.runs.scores import options_in_words, read_scores
from impasto.runs.sweeps import SEED

# How a run was carried out and watched, which says nothing of its model.
_BESIDE_THE_POINT = ("log.", "preview.", "checkpoint.", "train.workers", "train.device")
_MOST_COLUMNS = 6
_OF_A_METHOD = "samples", "real_samples", "backbone", "resizing"


class _Run(NamedTuple):
    name: str
    settings: Tree
    """By dotted key."""
    is_finished: bool
    scores: dict[str, float]
    methods: dict[str, str]
    """How each score of `eval` was measured."""


class Comparison(dict[str, Any]):
    """`settings` and `scores` name the columns. `rows` has one for each group of seeds."""

    def table(self) -> list[list[str]]:
        """The heading and the rows, as text."""

        def score(found: Mapping[str, Any] | None, runs: int) -> str:
            if found is None:
                return ""
            spread = "" if found["std"] is None else f" ± {number(found['std'], 2)}"
            return number(found["mean"]) + spread + f" (of {found['n']})" * (found["n"] < runs)

        lines = [[*(keys := self._telling()), "seeds", *self["scores"]]]
        for row in self["rows"]:
            runs, done = len(row["runs"]), row["finished"]
            seeds = str(runs) if done == runs else f"{done} of {runs}"
            scores = [score(row["scores"].get(name), done) for name in self["scores"]]
            lines.append([*(_shown(row["settings"][key]) for key in keys), seeds, *scores])
        return [[printable(cell).replace("\n", "\\n") for cell in line] for line in lines]

    def _telling(self) -> list[str]:
        """The settings for a table. Of very many, only so many as it takes to tell rows apart."""
        keys: list[str] = []
        kinds = 1
        for key in self["settings"]:
            found = {json.dumps([row["settings"][k] for k in (*keys, key)]) for row in self["rows"]}
            if len(found) > kinds or len(self["settings"]) <= _MOST_COLUMNS:
                keys, kinds = [*keys, key], len(found)
        return keys

    def footnotes(self) -> list[str]:
        """What the `table` leaves out."""
        others = [key for key in self["settings"] if key not in self._telling()]
        return [f"These differ too, as --csv and --json show: {listed(others, 5)}."] * bool(others)

    def csv(self) -> str:
        """Text that a spreadsheet would take for a formula gets an apostrophe before it."""

        def cell(value: Any) -> Any:
            if value is None or type(value) in (int, float):
                return value
            text = printable(_shown(value))
            return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

        parts = [(name, part) for name in self["scores"] for part in ("mean", "std", "n")]
        lines = [[*self["settings"], "seeds", *map(" ".join, parts)]]
        for row in self["rows"]:
            scores = [row["scores"].get(name, {}).get(part) for name, part in parts]
            settings = ("null" if v is None else v for v in row["settings"].values())
            lines.append([*settings, row["finished"], *scores])
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
            map(cell, line) for line in lines
        )
        return text.getvalue()

    def html(self) -> Html:
        heading, *rows = self.table()
        lines = [tag("tr", [tag("th", cell) for cell in heading])]
        lines += [tag("tr", [tag("td", cell) for cell in row]) for row in rows]
        notes = [tag("p", text, class_="warning") for text in self["warnings"]]
        notes += [tag("p", text, class_="note") for text in self.footnotes()]
        return tag("div", tag("div", tag("table", lines), class_="wide"), notes, class_="impasto")

    def _repr_html_(self) -> str:
        return tag("style", Html(style())) + self.html()


def compared(paths: Mapping[str, Path], varied: Sequence[str] = ()) -> Comparison:
    """Compare runs, by their names. Nothing is imported or loaded.

    Of a sweep, only the `varied` keys are columns, and any that those do not account for.
    """
    runs, warnings = [], list[str]()
    for name, path in sorted(paths.items()):
        try:
            runs.append(_read(name, path, varied, warnings))
        except (ImpastoError, OSError) as error:
            warnings.append(f"{name} is left out. {error}")
        except (LookupError, TypeError, ValueError, AttributeError):
            warnings.append(f"{name} is left out, as its files are damaged.")
    asked = [key for key in varied if key != SEED]
    among = _grouped(runs, asked) if varied else [runs]
    keys = list(dict.fromkeys([*asked, *(key for group in among for key in _differing(group))]))
    rows = [_row(group, keys) for group in _grouped(runs, keys)]
    rows.sort(key=lambda row: [_order(value) for value in row["settings"].values()])
    if unfinished := [run.name for run in runs if not run.is_finished]:
        warnings.append(f"Runs that are not finished have no scores yet: {listed(unfinished, 3)}.")
    if any(len(set(row["seeds"])) < len(row["seeds"]) for row in rows):
        warnings.append("Some runs of one row have the same seed, so its spread is too small.")
    scores = list(dict.fromkeys(name for row in rows for name in row["scores"]))
    if unlike := [n for n in scores if len({r.methods[n] for r in runs if n in r.methods}) > 1]:
        warnings.append(
            f"{listed(unlike, 4)}: the runs were scored on other data, or with other counts or "
            "backbones, so these do not compare. Give each the same `impasto eval`."
        )
    return Comparison(settings=keys, scores=scores, rows=rows, warnings=warnings)


def _read(name: str, path: Path, varied: Sequence[str], warnings: list[str]) -> _Run:
    recipe, tree = folder.read_config(path)
    stored, progress = folder.read_data_record(path), Checkpoints(path).progress() or {}
    settings = {key: value for key, value in flatten(tree) if not key.startswith(_BESIDE_THE_POINT)}
    if Path(settings.get("tokenizer") or "/").parent.resolve() == path.resolve():
        settings["tokenizer"] = "its own"
    for key in varied:  # a section, such as model.network, goes by its type
        own = dict(flatten(tree))
        settings[key] = own.get(key, own.get(f"{key}.type"))
    settings = {
        "recipe": recipe,
        "data": stored["roots"],
        "code": code.fingerprint(path),
    } | settings
    is_finished = progress.get("steps") is not None and progress["step"] >= progress["steps"]
    scores, methods = {}, dict[str, str]()
    for key, value, method in _scores(path, progress["step"], warnings) if is_finished else ():
        if value is None or not math.isfinite(value):
            warnings.append(f"{key} of {name} is not finite, and is left out of its mean.")
            continue
        scores[key] = float(value)
        methods |= {key: method} if method else {}
    return _Run(name, settings, is_finished, scores, methods)


def _scores(run: Path, step: int, warnings: list[str]) -> Iterator[tuple[str, Any, str]]:
    """Those of `eval`; and the latest of evaluation, validation and the losses in the log."""
    results = [result for result in read_scores(run) if result["data"]]
    has_several = len({tuple(result["data"]) for result in results}) > 1
    for result in results:
        if result["model"] == "model" and result["step"] != step:
            warnings.append(f"{run.name} has trained on since its `impasto eval`. Run that again.")
            continue
        notes = [f"{result['model']}/"] * (result["model"] != "model")
        notes += [Path(root).name for root in result["data"]] * has_several
        notes += ["B to A"] * result["reverse"] + options_in_words(result.get("options", {}))
        for name, value in result["metrics"].items():
            method = [result["data"], *map(result["methods"][name].get, _OF_A_METHOD)]
            yield name + f" ({', '.join(notes)})" * bool(notes), value, json.dumps(method)
    latest = {key: value for row in MetricsFile(run).rows() for key, value in row.items()}
    for kind in ("evaluation/", "validation/"):
        yield from ((key, value, "") for key, value in latest.items() if key.startswith(kind))
    losses = (key for key in latest if key.endswith("/loss") and key != "validation/loss")
    yield from ((key, latest[key], "") for key in losses)


def _grouped(runs: Sequence[_Run], keys: Sequence[str]) -> list[list[_Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[json.dumps([run.settings.get(key) for key in keys])].append(run)
    return list(groups.values())


def _differing(runs: Sequence[_Run]) -> list[str]:
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    return [key for key in keys if key != SEED and len(_grouped(runs, [key])) > 1]


def _row(runs: Sequence[_Run], keys: Sequence[str]) -> Tree:
    values = defaultdict(list)
    for name, value in (pair for run in runs for pair in run.scores.items()):
        values[name].append(value)
    return {
        "settings": {key: runs[0].settings.get(key) for key in keys},
        "runs": [run.name for run in runs],
        "seeds": [run.settings.get(SEED) for run in runs],
        "finished": sum(run.is_finished for run in runs),
        "scores": {
            name: {
                "mean": statistics.fmean(own),
                "std": statistics.stdev(own) if len(own) > 1 else None,
                "n": len(own),
            }
            for name, own in values.items()
        },
    }


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _order(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (math.inf, _shown(value))
