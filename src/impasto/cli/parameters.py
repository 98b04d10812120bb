"""The options that commands share, and their ways of printing."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from impasto.core.notices import printable

ModelPath = Annotated[
    str,  # a Path would lose the ./ that tells a folder from a name on the hub
    Argument(
        metavar="MODEL",
        help="A run folder, a model folder such as RUN/best, or OWNER/NAME on the hub.",
    ),
]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings, such as train.minutes=3.")
]
OutFolder = Annotated[Path, Option(help="A new or empty folder for the results.")]
Devices = Annotated[int, Option(help="Train in this many processes, one per GPU.")]
Device = Annotated[str, Option(help="auto, cpu, mps, cuda or cuda:N.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Trust = Annotated[
    bool, Option("--trust-code", help="Let the model import, and so run, the classes it names.")
]
Overwrite = Annotated[
    bool,
    Option(
        "--overwrite",
        help="Replace namesakes in --out. Earlier samples, and the results of another command that "
        "was interrupted, are removed.",
    ),
]
Encoder = Annotated[
    str | None, Option(help="The text encoder's folder or hub name, if it is not where it was.")
]
Base = Annotated[
    str | None, Option(help="The folder or hub name of an adapter's base, if it has moved.")
]
Input = Annotated[Path, Argument(help="An image, or a folder of them.")]


def say(text: str) -> None:
    print(printable(text))


def table(rows: dict[str, str]) -> None:
    width = max(map(len, rows))
    for name, text in rows.items():
        say(f"{name:<{width}}  {text}")
