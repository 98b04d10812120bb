"""From the page's forms to the words of a command.

No shell ever reads the words. Paths are absolute, so none is taken for a flag or a setting, and
what is typed must be a number, a plain name, or one of a few settings with a plain value.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from impasto.core import catalog
from impasto.core.errors import UserError, listed
from impasto.core.notices import quoted
from impasto.core.settings import flatten, lookup
from impasto.data.kind import kind_read_by
from impasto.engine.checkpoints import Checkpoints
from impasto.runs import folder
from impasto.runs.protection import run_around
from impasto.web.datasets import Dataset
from impasto.web.goals import Goal, goals_for, grows
from impasto.web.places import Place, Places

_MOST_MINUTES = 100_000
_NAME = re.compile(r"\w([\w. -]{0,78}\w)?")
_PLAIN_VALUE = re.compile(r"[\w.,+/\[\]-]+")
_DATA_KEY = re.compile(r"data\.(?!type$)[a-z_]+")
_OTHER_KEYS = (
    *("condition", "text.column"),
    *("train.seed", "train.batch_size", "train.micro_batch_size", "train.precision"),
)
_SWITCHES = "critic=null", "critic.stages=2", "critic.stages=3"
# Growing chooses these anew.
_SIZES = "data.size", "data.patch"


@dataclass(frozen=True)
class Order:
    """A command that the page is about to start."""

    words: Sequence[str | Path]
    subject: Path
    """The folder that it writes to."""
    settings: Mapping[str, str | Path]

    def arguments(self) -> list[str]:
        """The words after `impasto`."""
        for value in self.settings.values():
            if catalog.is_import_path(str(value)):
                raise UserError(f"{value} would be taken for the name of a class. Rename it.")
        return [*map(str, self.words), *(f"{key}={value}" for key, value in self.settings.items())]

    def command(self) -> str:
        """The same, as one would type it in the folder where the server was started."""
        settings = [f"{key}={_short(value)}" for key, value in self.settings.items()]
        words = [quoted(_short(word)) if isinstance(word, Path) else word for word in self.words]
        return " ".join(["impasto", *words, *map(quoted, settings)])


def _short(word: str | Path) -> str:
    if isinstance(word, Path) and word.is_relative_to(Path.cwd()):
        return str(word.relative_to(Path.cwd()))
    return str(word)


def new_run(
    places: Places, dataset: Dataset, look: Place | None, form: Mapping[str, str], device: str
) -> Order:
    """The command of the form on the page Train. `look` is a second folder, if one is chosen."""
    goal = goals_for(dataset).get(form.get("goal", ""))
    if goal is None:
        raise UserError("Choose what you want to make.")
    out = new_run_folder(places, form.get("name", ""))
    recipe, data = _recipe_and_data(goal, dataset, look)
    settings: dict[str, str | Path] = {"train.minutes": f"{minutes_in(form):g}", **goal.settings}
    if goal.reads_captions and not dataset.findings.get("captions"):
        raise UserError("Most of these pictures have no caption yet. Write them first.")
    if goal.reads_captions is False and dataset.findings.has_some_captions:
        settings["condition"] = "class" if dataset.findings["classes"] else "none"
    if form.get("mirror") and goal.reads_pictures:
        settings["data.flip"] = "true"
    settings |= _further_settings(form.get("settings", ""))
    return Order(["train", recipe, *data, "--out", out], out, settings | _on(device))


def _recipe_and_data(goal: Goal, dataset: Dataset, look: Place | None) -> tuple[str, list[Path]]:
    data = [dataset.place.path]
    if goal.recipe_for_pairs is None:
        return goal.recipe, data
    if look is not None:
        return goal.recipe, [*data, look.path]
    domains = dataset.findings["domains"]
    if not domains:
        raise UserError("Choose the pictures whose look these should take.")
    return (goal.recipe if domains["layout"] == "unpaired" else goal.recipe_for_pairs), data


def resumed(run: Path, settings: Mapping[str, str], device: str) -> Order:
    """Go on with a run, with these of its settings changed."""
    return Order(["resume", run], run, {**settings, **_on(device)})


def extended(run: Path, form: Mapping[str, str], device: str) -> Order:
    """Train a run for some minutes more than it has had, or was to have."""
    progress = Checkpoints(run).progress()
    if progress is None:
        raise UserError("This run has no checkpoint to go on from.")
    so_far = max(progress["minutes"] or 0, progress["seconds"] / 60)
    total = {"train.minutes": f"{round(so_far + minutes_in(form), 2):g}"}
    return resumed(run, total, device)


def grown(places: Places, run: Path, form: Mapping[str, str], device: str) -> Order:
    """Start a new run from this one's model, on the same data, read in the same way."""
    recipe, stored = folder.read_config(run)
    if not grows(recipe):
        raise UserError("This run cannot grow. Train it longer.")
    out = new_run_folder(places, form.get("name", ""))
    data = [Path(root).absolute() for root in folder.read_data_record(run)["roots"]]
    settings: dict[str, str | Path] = {"train.minutes": f"{minutes_in(form):g}", "train.init": run}
    defaults = kind_read_by(catalog.find("recipe", recipe)).Settings().model_dump()
    chosen = {k: v for k, v in stored["data"].items() if k in defaults and v != defaults[k]}
    for key, value in flatten({"data": chosen}):
        if key not in _SIZES:
            settings[key] = _as_typed(value)
    for key in ("condition", "text.column"):
        if lookup(stored, key) not in (None, "auto"):
            settings[key] = _as_typed(lookup(stored, key))
    return Order(["train", recipe, *data, "--out", out], out, settings | _on(device))


def captioning(data: Path, form: Mapping[str, str], device: str) -> Order:
    """Caption a folder. A text is one word with its flag, so it cannot be taken for another."""
    texts = {name: " ".join(form.get(name, "").split()) for name in ("trigger", "instruction")}
    flags = [f"--{name}={text}" for name, text in texts.items() if text]
    return Order(["caption", data, *flags, f"--device={device}"], data, {})


def _as_typed(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _on(device: str) -> dict[str, str | Path]:
    return {} if device == "auto" else {"train.device": device}


def minutes_in(form: Mapping[str, str]) -> float:
    try:
        minutes = float(form.get("minutes", ""))
    except ValueError:
        minutes = math.nan
    if not 0.01 <= minutes <= _MOST_MINUTES:
        raise UserError(f"Give the time as a number of minutes, up to {_MOST_MINUTES:,}.")
    return minutes


def _further_settings(text: str) -> dict[str, str | Path]:
    settings: dict[str, str | Path] = {}
    for word in text.split():
        key, _, value = word.partition("=")
        is_allowed = bool(_DATA_KEY.fullmatch(key)) or key in _OTHER_KEYS or word in _SWITCHES
        if not is_allowed or not _PLAIN_VALUE.fullmatch(value):
            allowed = listed(["data.*", *_OTHER_KEYS, _SWITCHES[0]])
            raise UserError(
                f"“Further settings” cannot take {word}. It takes KEY=VALUE with a plain value, "
                f"for {allowed}. The command line takes all."
            )
        settings[key] = value
    return settings


def new_run_folder(places: Places, name: str) -> Path:
    name = name.strip()
    if not _NAME.fullmatch(name) or len(name.encode()) > 200:
        raise UserError("Give the run a short name of letters, digits, spaces and hyphens.")
    out = places.new_runs / name
    places.require_own(out)
    if around := run_around(places.new_runs):
        raise UserError(f"{around} is itself a run. To train, start the page on another folder.")
    return out
