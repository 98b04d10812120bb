"""Export in our own format: a model folder that refers to no file outside itself."""

import json
import shutil
from collections.abc import Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from impasto.core.errors import UserError, listed
from impasto.core.model import Model
from impasto.core.notices import notice
from impasto.core.own_code import class_paths, main_paths
from impasto.interop.importing.record import HELPERS, RECORD
from impasto.storage import hub, model_code
from impasto.storage.atomic import write_tensors, write_text
from impasto.storage.model_folder import CONFIG, CONFIG_HASH, WEIGHTS, config_hash, describe
from impasto.storage.model_paths import CODE, TEXT_ENCODER, inside, with_paths


def write(
    model: Model, folder: Path, *, source: Path, recipe: str, header: Mapping[str, Any]
) -> str:
    """Write the model from the folder `source`, and return the card's section on its use."""
    copies: dict[str, str] = {}

    def copied(path: str) -> str:
        if path not in copies:
            copy = _copy_code if path.endswith(".py") else copy_encoder
            copies[path] = f"./{copy(Path(path).expanduser(), folder)}"
        return copies[path]

    if paths := main_paths(describe(model)):
        _copy_main(describe(model), source, folder, paths)
    description = with_paths(describe(model), copied) | {"recipe": recipe}
    write_text(folder / CONFIG, json.dumps(description, indent=2) + "\n")
    header = {**header, CONFIG_HASH: config_hash(folder / CONFIG)}
    write_tensors(folder / WEIGHTS, model.state_dict(), header)
    for name in (RECORD, HELPERS):  # what an imported model needs to be fine-tuned
        if (source / name).is_file():
            shutil.copyfile(source / name, folder / name)
    return _usage(model, names_code=bool(class_paths(describe(model))))


def _copy_main(description: dict[str, Any], source: Path, folder: Path, paths: list[str]) -> None:
    """The classes of a script or a notebook: as the model has stored them, or else as they are."""
    if (stored := inside(source, model_code.FILE)).is_file():
        (folder / CODE).mkdir(exist_ok=True)
        shutil.copyfile(stored, folder / model_code.FILE)
    else:
        model_code.store(description, folder)
    if not (folder / model_code.FILE).is_file():
        raise UserError(
            f"The source of {listed(paths)} cannot be had whole, so the export could not be "
            "loaded. Define them, and all that they use, in a file or in a notebook's cells."
        )
    notice(f"The model needs your own classes, so the folder holds them, as {model_code.FILE}.")


def _copy_code(file: Path, folder: Path) -> str:
    name = f"{CODE}/{file.name}"
    while (folder / name).exists():  # two files of one name
        name = name.removesuffix(".py") + "_.py"
    (folder / CODE).mkdir(exist_ok=True)
    shutil.copyfile(file, folder / name)
    notice(f"The model needs your {file.name}, so the folder holds a copy of it, as {name}.")
    return name


def copy_encoder(source: Path, folder: Path) -> str:
    """Copy a text encoder's folder: the files that the hub would give for it, and no others."""
    if not source.is_dir():
        raise UserError(
            f"The model's text encoder was in {source}, which is gone. Put it back, or correct "
            f"data.text.encoder in the model's {CONFIG}."
        )
    for file in sorted(source.rglob("*")):
        name = file.relative_to(source).as_posix()
        is_hidden = "/." in f"/{name}"
        if file.is_file() and not is_hidden and any(fnmatch(name, form) for form in hub.FILES):
            (target := folder / TEXT_ENCODER / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
    notice(f"The text encoder is a folder of yours, so a copy goes along, as {TEXT_ENCODER}/.")
    return TEXT_ENCODER


def _usage(model: Model, *, names_code: bool) -> str:
    command, call = model.family.usage
    flag, argument = (" --trust-code", ", trust_code=True") if names_code else ("", "")
    given = "  # images are (N, C, H, W), in [0, 1]" if "images" in call else ""
    warning = "It names Python classes, which loading runs. Read them before you allow that.\n\n"
    return f"""\
With impasto installed, `MODEL` is this folder, or its name on the Hugging Face hub.

{warning * names_code}```bash
impasto {command.format("MODEL")}{flag}
```

```python
import impasto

model = impasto.load("MODEL"{argument})
result = {call}{given}
```"""
