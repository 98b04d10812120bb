"""The command that writes captions."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import impasto
from impasto.cli.parameters import Device


def caption(
    data: Annotated[Path, Argument(help="A folder of pictures.")],
    trigger: Annotated[
        str | None, Option(help="Words that begin each caption. {class} is the picture's class.")
    ] = None,
    instruction: Annotated[
        str | None, Option(help="What to ask about each picture, in place of a plain description.")
    ] = None,
    model: Annotated[
        str | None, Option(help="Another vision-language model: a folder, or a name on the hub.")
    ] = None,
    device: Device = "auto",
    column: Annotated[str | None, Option(help="The column of the captions it has.")] = None,
    include: Annotated[str | None, Option(help="Only this subfolder or pattern.")] = None,
    masks: Annotated[str | None, Option(help="skip or keep files named as masks.")] = None,
    splits: Annotated[str | None, Option(help="false, if train and test are no splits.")] = None,
) -> None:
    """Have a model write a .txt caption beside each picture that has none."""
    impasto.caption(
        data,
        trigger=trigger,
        instruction=instruction,
        model=model,
        device=device,
        column=column,
        include=include,
        masks=masks,
        splits=splits,
    )
