"""The commands that train and compare many runs."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import impasto
from impasto.cli.parameters import Json, Trust, say
from impasto.cli.training import sort_words
from impasto.core.errors import UserError
from impasto.core.notices import notice, quoted, warn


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

    data, settings = sort_words(words)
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
    found = impasto.compare(folder)
    if as_json:
        print(json.dumps(found))
        return
    if as_csv:
        print(found.csv(), end="")
    else:
        lines = found.table()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            say("  ".join(map(str.ljust, line, widths)).rstrip())
        for text in found.footnotes():
            say(text)
    for text in found["warnings"]:
        warn(text)
