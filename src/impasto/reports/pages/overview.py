"""Renders runs as HTML: the report of one run, and several runs side by side."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path

from impasto.core.recipe_monitoring import Row
from impasto.reports.pages.charts import chart, coloured, number
from impasto.reports.pages.markup import Html, joined, picture, tag

_FRAMES = 8
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
# Only a script can know the time at which a page is read. It also reloads the page, but not while
# an earlier preview is chosen, which the next report may no longer hold.
_WATCH = """
const news = document.getElementById("stale"), badge = document.querySelector(".badge.state");
const opened = Date.now();
(function look() {
  setTimeout(look, 1000);
  const isHeld = document.querySelector(".film input:checked:not(:last-of-type)") !== null;
  document.getElementById("held").hidden = !isHeld;
  if (isHeld) return;
  if (Date.now() - opened > 30000) return location.reload();
  if (Date.now() / 1000 < news.dataset.after) return;
  news.hidden = false;
  badge.className = "badge stale";
  badge.textContent = "stale";
})();
"""
_HELD = "The report holds still while you look at an earlier preview. Choose the latest to go on."
_STALE = (
    "This report should have been written again by now. The run has probably been killed: the "
    "same command resumes it. Or this is a copy."
)


@dataclass
class Overview:
    """What is shown of a run."""

    name: str
    recipe: str
    state: str
    """starting, training, finished, stopped, failed or damaged."""
    progress: float | None
    figures: Mapping[str, str]
    rows: Sequence[Row]
    previews: Mapping[str, Mapping[int, Path]]
    problems: Sequence[str]
    """Why it has failed, and what is wrong with its files."""
    warnings: Sequence[str]
    past_warnings: Sequence[str]
    scores: Mapping[str, Sequence[tuple[str, float, str]]]
    """Under each heading: a name, its value, and how it was measured."""
    pictures: Mapping[str, Path]
    data: Mapping[str, str]
    settings: str
    changes: Sequence[str]
    """The settings that changed in mid-run."""

    @property
    def is_running(self) -> bool:
        return self.state in ("starting", "training")


@cache
def style() -> str:
    return (Path(__file__).parent / "style.css").read_text(encoding="utf-8")


def report(run: Overview, patience: float) -> str:
    """A run's whole page. In training, it says so if not written again in `patience` seconds."""
    now = datetime.now().astimezone()
    body = [_heading(run, 0), tag("p", f"Written {now:%Y-%m-%d %H:%M:%S %Z}", class_="note")]
    if run.is_running:
        due = now.timestamp() + patience
        body.append(tag("p", _STALE, id="stale", class_="warning", hidden="", data_after=due))
        body.append(tag("p", _HELD, id="held", class_="note", hidden=""))
        body.append(tag("script", Html(_WATCH)))
    page = tag("body", tag("main", body, _sections(run), class_="impasto"), class_="report")
    return "<!doctype html>\n" + tag("html", _head(run), page, lang="en") + "\n"


def _head(run: Overview) -> Html:
    policy, refresh = _POLICY, None
    if run.is_running:
        checksum = base64.b64encode(hashlib.sha256(_WATCH.encode()).digest()).decode()
        policy += f"; script-src 'sha256-{checksum}'"
        refresh = tag("noscript", tag("meta", http_equiv="refresh", content=30))
    return tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        refresh,
        tag("title", f"{run.name} · impasto"),
        tag("style", Html(style())),
    )


def _sections(run: Overview) -> list[Html]:
    warnings = _warnings(run) + [tag("p", text, class_="note") for text in run.past_warnings]
    sections = [_section("Warnings", warnings or tag("p", "None.", class_="note"))]
    if run.previews:
        films = [_film(index, *named) for index, named in enumerate(run.previews.items())]
        sections.append(_section("Previews", tag("div", films, class_="pictures")))
    if run.scores:
        stills = [_figure(title, picture(path, title)) for title, path in run.pictures.items()]
        sections.append(_section("Scores", _scores(run), tag("div", stills, class_="pictures")))
    sections.append(_section("Curves", _curves([run])))
    sections.append(_section("Data", _table(list(run.data.items()))))
    config = tag("details", tag("summary", "config.yaml"), tag("pre", run.settings))
    return [*sections, _section("Settings", [tag("p", text) for text in run.changes], config)]


def side_by_side(runs: Sequence[Overview]) -> Html:
    """A card for each run, with its latest preview; and their curves."""
    cards = []
    for colour, run in enumerate(runs):
        card = [_heading(run, colour), *_warnings(run)]
        if run.previews:
            name, paths = next(iter(run.previews.items()))
            card.append(_figure(f"{name}, step {max(paths):,}", picture(paths[max(paths)], name)))
        card.append(_scores(run, brief=True))
        cards.append(tag("article", card))
    return tag("div", tag("div", cards, class_="cards"), _curves(runs), class_="impasto")


def _heading(run: Overview, colour: int) -> Html:
    badges = (
        tag("span", run.recipe, class_="badge"),
        tag("span", run.state, class_=f"badge state {run.state}"),
    )
    done = tag("i", style=f"width:{100 * (run.progress or 0):.1f}%")
    figures = [tag("div", tag("dt", name), tag("dd", text)) for name, text in run.figures.items()]
    parts = tag("h1", run.name, badges), tag("div", done, class_="bar"), tag("dl", figures)
    return tag("header", parts, style=coloured(colour))


def _section(title: str, *content: object) -> Html:
    return tag("section", tag("h2", title), content)


def _warnings(run: Overview) -> list[Html]:
    problems = [tag("p", text, class_="problem") for text in run.problems]
    return [*problems, *(tag("p", text, class_="warning") for text in run.warnings)]


def _table(rows: Sequence[Sequence[object]]) -> Html:
    return tag(
        "table", [tag("tr", tag("th", row[0]), [tag("td", c) for c in row[1:]]) for row in rows]
    )


def _scores(run: Overview, *, brief: bool = False) -> Html:
    def listed(rows: Sequence[tuple[str, float, str]]) -> Html:
        if brief:
            pairs = [
                tag("div", tag("dt", n), tag("dd", number(v)), title=how) for n, v, how in rows
            ]
            return tag("dl", pairs)
        return _table([(name, tag("b", number(value)), how) for name, value, how in rows])

    return joined((tag("h3", title), listed(rows)) for title, rows in run.scores.items())


def _figure(caption: object, content: object) -> Html:
    return tag("figure", tag("figcaption", caption), content)


def _film(number: int, name: str, paths: Mapping[int, Path]) -> Html:
    """Some previews from first to last. Radio buttons choose among them, which needs no script."""
    steps = sorted(paths)
    chosen = sorted({steps[round(n * (len(steps) - 1) / (_FRAMES - 1))] for n in range(_FRAMES)})
    frames = []
    for step in chosen:
        key = f"film{number}-{step}"
        checked = "" if step == steps[-1] else None
        frames.append(tag("input", type="radio", name=f"film{number}", id=key, checked=checked))
        frames.append(tag("label", f"{step:,}", for_=key))
        frames.append(tag("div", picture(paths[step], f"{name} at step {step}"), class_="frame"))
    return _figure(f"{name}, by step", tag("div", frames, class_="film"))


def _curves(runs: Sequence[Overview]) -> Html:
    """Totals and scores first; terms, rates and the rest on request."""
    curves: dict[str, dict[int, list[tuple[int, float]]]] = {}
    for colour, run in enumerate(runs):
        for row in run.rows:
            for key, value in row.items():
                if key not in ("step", "epoch") and isinstance(value, int | float):
                    curves.setdefault(key, {}).setdefault(colour, []).append((row["step"], value))
    if not curves:
        return tag("p", "Nothing has been logged yet.", class_="note")
    first = [
        k for k in curves if k.endswith("/loss") or k.startswith(("validation/", "evaluation/"))
    ]
    main, rest = (
        tag("div", [chart(key, curves[key]) for key in keys], class_="charts")
        for keys in (first, [key for key in curves if key not in first])
    )
    if len(runs) > 1:
        names = [tag("span", run.name, style=coloured(n)) for n, run in enumerate(runs)]
        legend = tag("p", names, class_="legend")
        return joined([legend, main, tag("h3", "Terms, rates and speed"), legend, rest])
    if runs[0].is_running:  # a page that refreshes would close it again
        return joined([main, tag("h3", "Terms, rates and speed"), rest])
    return joined([main, tag("details", tag("summary", "Terms, rates and speed"), rest)])
