"""Runs compared: the settings that differ, and each score's mean and spread over seeds."""

import json
import math
import posixpath
import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from impasto.core.errors import UserError, listed
from impasto.core.notices import printable
from impasto.core.settings import Tree
from impasto.io.writing.tables import as_csv
from impasto.reports.census import Census, take_census
from impasto.reports.compared_runs import CHANGES, ComparedRun, read_run, with_notes
from impasto.reports.pages.charts import number
from impasto.reports.pages.markup import Html, tag
from impasto.reports.pages.overview import style
from impasto.reports.pages.paths import PathHider
from impasto.runs.sweep_record import SweepRecord

SEED = "train.seed"
_MOST_COLUMNS = 6
_MOST_LINES_IN_VIEW = 24
_GROUPED_WARNINGS = {
    "unfinished": "Runs that are not finished are in no mean: {}.",
    "between stages": "Runs whose second stage has not begun are in no mean: {}.",
    "missing": "Runs of the sweep are missing: {}. The same sweep command trains them.",
}


class Comparison(dict[str, Any]):
    """`settings` and `scores` name the columns. `rows` has one for each group of seeds.

    `left_out` gives the state of each run that is in no mean, by its name.
    """

    paths: Sequence[object] = ()
    """The folders of the runs, and all the values of their settings, for `html` to shorten."""

    def table(self) -> list[list[str]]:
        """The heading and the rows, as text."""
        keys = self._shown_settings()
        lines = [[*keys, "seeds", *self["scores"]]]
        for row in self["rows"]:
            seeds = len(set(row["seeds"]))
            finished = row["finished"]
            line = [_shown_setting(key, row["settings"][key]) for key in keys]
            line.append(str(seeds) if finished == seeds else f"{finished} of {seeds}")
            line += [_shown_score(row["scores"].get(name), finished) for name in self["scores"]]
            lines.append(line)
        return [[printable(cell).replace("\n", "\\n") for cell in line] for line in lines]

    def _shown_settings(self) -> list[str]:
        """The settings for a table. Of very many, only so many as it takes to tell rows apart."""
        keys: list[str] = []
        distinct = 1
        for key in self["settings"]:
            combinations = {
                json.dumps([row["settings"][k] for k in (*keys, key)]) for row in self["rows"]
            }
            if len(combinations) > distinct or len(self["settings"]) <= _MOST_COLUMNS:
                keys.append(key)
                distinct = len(combinations)
        return keys

    def footnotes(self) -> list[str]:
        """What the `table` leaves out."""
        notes = []
        if others := self._other_settings():
            notes.append(f"These differ too, as --csv and --json show: {listed(others, 5)}.")
        return [*notes, *self._notes_on_seeds()]

    def _other_settings(self) -> list[str]:
        shown = self._shown_settings()
        return [key for key in self["settings"] if key not in shown]

    def _notes_on_seeds(self) -> list[str]:
        if any(len(set(row["seeds"])) < len(row["seeds"]) for row in self["rows"]):
            return ["Runs of one row with the same seed count once, by their mean."]
        return []

    def csv(self) -> str:
        """The table with all its settings, and with unrounded numbers."""
        parts = [(name, part) for name in self["scores"] for part in ("mean", "std", "n")]
        lines = [[*self["settings"], "seeds", *map(" ".join, parts)]]
        for row in self["rows"]:
            scores = [row["scores"].get(name, {}).get(part) for name, part in parts]
            settings = ("null" if v is None else v for v in row["settings"].values())
            lines.append([*settings, row["finished"], *scores])
        return as_csv(map(_csv_cell, line) for line in lines)

    def html(self) -> Html:
        """The table with its runs' names, any further settings that differ, and the warnings.

        No absolute path is in it.
        """
        hide = PathHider(self.paths)
        names = ["runs", *self._names_of_rows()]
        columns = [_shortened(column, hide) for column in (names, *zip(*self.table(), strict=True))]
        parts = [_table(list(zip(*columns, strict=True)))]
        if others := self._other_settings():
            lines = [columns[0]]
            for key in others:
                values = [_shown_setting(key, row["settings"][key]) for row in self["rows"]]
                lines.append([key, *_shortened(values, hide)])
            summary = tag("summary", f"Further settings that differ: {len(others):,}")
            is_open = "" if len(others) <= _MOST_LINES_IN_VIEW else None
            parts.append(tag("details", summary, _table(lines), open=is_open))
        parts += [tag("p", hide(text), class_="warning") for text in self["warnings"]]
        parts += [tag("p", text, class_="note") for text in self._notes_on_seeds()]
        return tag("div", parts, class_="impasto")

    def _names_of_rows(self) -> list[str]:
        """The runs of each row, without a folder that all are in."""
        names = [name for row in self["rows"] for name in row["runs"]]
        shared = posixpath.commonpath(map(posixpath.dirname, names)) + "/" if names else ""
        return [listed([n.removeprefix(shared) for n in row["runs"]], 3) for row in self["rows"]]

    def _repr_html_(self) -> str:
        return tag("style", Html(style())) + self.html()


def compared(root: Path, *, follows_links: bool, only: Collection[str] = ()) -> Comparison:
    """Compare the runs under a folder, or `only` those named. Nothing is imported or loaded."""
    census = take_census(root, follows_links=follows_links) if root.is_dir() else Census()
    if only:
        census.runs = {name: path for name, path in census.runs.items() if printable(name) in only}
        census.missing = []
    if not (census.runs or census.missing):
        problem = "holds no runs" if root.is_dir() else "is no folder"
        raise UserError(f"{root} {problem}. Name the --out of a sweep, or a folder of runs.")
    varied = census.sweep.varied if census.sweep else ()
    all_runs = [read_run(name, path, varied) for name, path in sorted(census.runs.items())]
    all_runs += [ComparedRun(name, "missing") for name in census.missing]
    _name_scores_by_method(all_runs)

    runs = [run for run in all_runs if run.settings is not None]
    keys = _columns(runs, census.sweep)
    rows = [_row(group, keys) for group in _grouped(runs, keys)]
    rows.sort(key=lambda row: [_order(value) for value in row["settings"].values()])
    comparison = Comparison(
        settings=keys,
        scores=list(dict.fromkeys(name for row in rows for name in row["scores"])),
        rows=rows,
        left_out={run.name: run.state for run in all_runs if run.state != "finished"},
        warnings=[*_warnings(all_runs), *census.problems],
    )
    paths: list[object] = [str(path.absolute()) for path in census.runs.values()]
    for settings in (run.settings or {} for run in runs):
        paths += [*settings["data"], *settings.values()]
    comparison.paths = paths
    return comparison


def _warnings(runs: Sequence[ComparedRun]) -> list[str]:
    warnings = []
    for state, text in _GROUPED_WARNINGS.items():
        if names := [run.name for run in runs if run.state == state]:
            warnings.append(text.format("; ".join(names)))
    for run in runs:
        if run.state == "damaged":
            warnings.append(f"{run.name} is left out, as it is damaged. {run.reason}")
        if run.state == "failed":
            warnings.append(f"{run.name} is left out, as it has failed. {run.reason}")
        warnings += run.warnings
    return list(dict.fromkeys(warnings))


def _name_scores_by_method(runs: Sequence[ComparedRun]) -> None:
    """Give a score a column for each way in which it was measured, named by what differs."""
    methods = defaultdict(list)
    for run in runs:
        for score in run.scores:
            methods[score.name].append(score.method)
    differing = {}
    for name, all_methods in methods.items():
        first, *others = all_methods
        differing[name] = [key for key in first if any(m[key] != first[key] for m in others)]
    for run in runs:
        for index, score in enumerate(run.scores):
            method = score.method
            notes = [f"{key}={_shown_setting(key, method[key])}" for key in differing[score.name]]
            run.scores[index] = score._replace(name=with_notes(score.name, notes))


def _columns(runs: Sequence[ComparedRun], sweep: SweepRecord | None) -> list[str]:
    """The settings that differ. Of a sweep, those are left out that follow from the varied ones."""
    differing = _differing(runs)
    if sweep is None:
        return differing
    varied = [key for key in sweep.varied if key != SEED]
    chosen = ("recipe", "data", "code", CHANGES, *sweep.shared)
    keys = [*varied, *(key for key in differing if key in chosen)]
    for group in _grouped(runs, keys):
        keys += _differing(group)
    return list(dict.fromkeys(keys))


def _setting(run: ComparedRun, key: str) -> Any:
    return (run.settings or {}).get(key)


def _grouped(runs: Sequence[ComparedRun], keys: Sequence[str]) -> list[list[ComparedRun]]:
    groups = defaultdict(list)
    for run in runs:
        groups[json.dumps([_setting(run, key) for key in keys])].append(run)
    return list(groups.values())


def _differing(runs: Sequence[ComparedRun]) -> list[str]:
    keys = dict.fromkeys(key for run in runs for key in run.settings or ())
    return [key for key in keys if key != SEED and len(_grouped(runs, [key])) > 1]


def _row(runs: Sequence[ComparedRun], keys: Sequence[str]) -> Tree:
    """A repeat of a seed is no further draw, so it must not narrow the spread."""
    by_seed: dict[str, dict[Any, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for score in run.scores:
            by_seed[score.name][_setting(run, SEED)].append(score.value)
    scores = {}
    for name, repeats in by_seed.items():
        values = [statistics.fmean(values) for values in repeats.values()]
        spread = statistics.stdev(values) if len(values) > 1 else None
        scores[name] = {"mean": statistics.fmean(values), "std": spread, "n": len(values)}
    return {
        "settings": {key: _setting(runs[0], key) for key in keys},
        "runs": [run.name for run in runs],
        "seeds": [_setting(run, SEED) for run in runs],
        "finished": len({_setting(run, SEED) for run in runs if run.state == "finished"}),
        "scores": scores,
    }


def _shortened(cells: Sequence[str], hide: PathHider) -> list[str]:
    """The cells without their folders. Those that differed only there are numbered."""
    originals: dict[str, list[str]] = defaultdict(list)
    for cell in dict.fromkeys(cells):
        originals[hide(cell)].append(cell)
    shown = {}
    for short, alike in originals.items():
        for count, cell in enumerate(alike, 1):
            shown[cell] = short if len(alike) == 1 else f"{short} ({count})"
    return [shown[cell] for cell in cells]


def _table(lines: Sequence[Sequence[str]]) -> Html:
    heading, *rows = lines
    body = [tag("tr", [tag("td", cell) for cell in row]) for row in rows]
    table = tag("table", tag("tr", [tag("th", cell) for cell in heading]), body)
    return tag("div", table, class_="wide")


def _shown_setting(key: str, value: Any) -> str:
    if key == "data" and isinstance(value, list):
        return ", ".join(map(str, value))
    return _shown(value)


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _shown_score(score: Mapping[str, Any] | None, seeds: int) -> str:
    if score is None:
        return ""
    text = number(score["mean"])
    if score["std"] is not None:
        text += f" ± {number(score['std'], 2)}"
    if score["n"] < seeds:
        text += f" (of {score['n']})"
    return text


def _csv_cell(value: Any) -> Any:
    return value if value is None or type(value) in (int, float) else _shown(value)


def _order(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (math.inf, _shown(value))
