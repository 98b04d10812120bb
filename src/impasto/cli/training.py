"""The commands that train runs, and compare them."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import impasto
from impasto.cli.parameters import Devices, Json, Overrides, Trust, say, table
from impasto.core import catalog
from impasto.core.errors import UserError, listed
from impasto.core.notices import notice, quoted, warn


def demo(
    words: Annotated[
        list[str] | None,
        Argument(metavar="[RECIPE] [KEY=VALUE]...", help="A recipe; by default diffusion."),
    ] = None,
    out: Annotated[Path | None, Option(help="The run folder; by default runs/demo-RECIPE.")] = None,
) -> None:
    """Train for under three minutes on data that impasto brings, then sample."""
    names, settings = _sort_words(words or [])
    if len(names) > 1:
        raise UserError(f"The demo takes one recipe, but got {listed(names)}. Leave the rest out.")
    run = impasto.demo(*names, out=out, settings=settings)
    say(f"Look at {run.path / 'samples' / 'grid.png'}")
    recipe = names[0] if names else "diffusion"
    rest = catalog.family_of("recipe", recipe).guide.train_usage
    say(f"Next, on your own files: impasto train {recipe} {rest}")


def train(
    recipe: Annotated[str, Argument(help="A recipe, a preset or a YAML file.")],
    words: Annotated[
        list[str],
        Argument(
            metavar="DATA... [KEY=VALUE]...",
            help="Folders or zip files of images or MIDI; and settings, such as train.minutes=3.",
        ),
    ],
    out: Annotated[Path, Option(help="The run folder: new, empty, or that of this run.")],
    devices: Devices = 1,
    trust_code: Trust = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the sizes that would be chosen, and train nothing.")
    ] = False,
    as_json: Annotated[
        bool, Option("--json", help="With --dry-run, print one JSON object.")
    ] = False,
) -> None:
    """Train a model. The same command again resumes."""
    if as_json and not dry_run:
        raise UserError("--json is for --dry-run. A run's numbers are in its metrics.jsonl.")
    data, settings = _sort_words(words)
    for word in data[1:]:
        if word.startswith(("train.", "data.", "model.", "text.")) and not Path(word).exists():
            raise UserError(f"{word} has no value. Write {word}=VALUE, without spaces.")
    options: Any = {"out": out, "settings": settings, "devices": devices, "trust_code": trust_code}
    if not dry_run:
        _say_next(impasto.train(recipe, data, **options).path)
    elif as_json:
        print(json.dumps(impasto.dry_run(recipe, data, **options)))
    else:
        from impasto.training.forecast import in_words

        table(in_words(impasto.dry_run(recipe, data, **options)))


def resume(
    run: Annotated[Path, Argument(help="The run folder.")],
    words: Overrides = None,
    data: Annotated[list[Path] | None, Option(help="Where the data is, if it has moved.")] = None,
    devices: Devices = 1,
    trust_code: Trust = False,
) -> None:
    """Resume or extend a run from its own folder."""
    from impasto.planning.yaml_settings import parse_overrides

    settings = parse_overrides(words or [])
    impasto.resume(
        run, settings=settings, data=data or None, devices=devices, trust_code=trust_code
    )
    _say_next(run)


def sweep(
    recipe: Annotated[str, Argument(help="A recipe, a preset or a YAML file.")],
    words: Annotated[
        list[str],
        Argument(metavar="DATA... [KEY=VALUE]...", help="The data, and settings that all share."),
    ],
    out: Annotated[Path, Option(help="The sweep's folder: new, empty, or that of this sweep.")],
    vary: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B", help="A setting and its values, such as train.seed=0,1,2."),
    ] = None,
    devices: Annotated[
        int | None, Option(help="Runs at a time. By default one on each GPU, or else one.")
    ] = None,
    trust_code: Trust = False,
) -> None:
    """Train a run for each combination of settings and seeds. The same command again resumes."""
    from impasto.planning.yaml_settings import parse_choices

    data, settings = _sort_words(words)
    options: Any = {"settings": settings, "devices": devices, "trust_code": trust_code}
    runs = impasto.sweep(recipe, data, out=out, vary=parse_choices(vary or []), **options)
    notice(f"All {len(runs)} runs are finished. Next: impasto compare {quoted(out)}")


def compare(
    folder: Annotated[Path, Argument(help="A sweep, or any folder of runs.")],
    as_json: Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV and nothing else.")] = False,
) -> None:
    """Show the settings that differ between runs, and each score's mean and spread over seeds."""
    if as_json and as_csv:
        raise UserError("Give only one of --json and --csv.")
    comparison = impasto.compare(folder)
    if as_json:
        print(json.dumps(comparison))
        return
    if as_csv:
        print(comparison.csv(), end="")
    else:
        lines = comparison.table()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            say("  ".join(map(str.ljust, line, widths)).rstrip())
        for text in comparison.footnotes():
            say(text)
    for text in comparison["warnings"]:
        warn(text)


def _sort_words(words: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Separate names from settings, which may come in any order. A path that exists is a name."""
    from impasto.planning.yaml_settings import is_override, parse_overrides

    settings = [word for word in words if is_override(word) and not os.path.exists(word)]
    names = [word for word in words if word not in settings]
    return names, parse_overrides(settings)


def _say_next(run: Path) -> None:
    if not (run / "model" / "config.json").exists():
        return  # a user's own module, which only its author can load
    summary = impasto.info(run)
    for line in catalog.family_of("model", summary["model"]).guide.next_steps(quoted(run), summary):
        notice(line)
