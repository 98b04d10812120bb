"""Our own folder: a model that names nothing on the machine that made it."""

import json
import shutil
from collections.abc import Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.notices import notice
from impasto.core.settings import flatten
from impasto.interop.importing.record import HELPERS, RECORD
from impasto.nn.tokenizer import Tokenizer
from impasto.storage import hub
from impasto.storage.atomic import write_tensors, write_text
from impasto.storage.model_folder import CONFIG, SEAL, WEIGHTS, describe, seal_of
from impasto.storage.model_paths import CODE, TEXT_ENCODER, with_paths

_USES = {
    "sample": ("sample {} --out samples", "model.sample(4)"),
    "translate": ("translate {} photos/ --out translated", "model.translate(images)"),
    "reconstruct": ("reconstruct {} photos/ --out rebuilt", "model.encode(images)"),
}


def write(
    model: Model, folder: Path, *, source: Path, recipe: str, header: Mapping[str, Any]
) -> str:
    """Gives the card's words on how to use it. `source` is its folder, and `header` its own."""
    copies: dict[str, str] = {}

    def copied(path: str) -> str:
        if path not in copies:
            copy = _copy_code if path.endswith(".py") else copy_encoder
            copies[path] = f"./{copy(Path(path).expanduser(), folder)}"
        return copies[path]

    description = with_paths(describe(model), copied) | {"recipe": recipe}
    write_text(folder / CONFIG, json.dumps(description, indent=2) + "\n")
    write_tensors(folder / WEIGHTS, model.state_dict(), {**header, SEAL: seal_of(folder / CONFIG)})
    for name in (RECORD, HELPERS):  # what an imported model needs to be fine-tuned
        if (source / name).is_file():
            shutil.copyfile(source / name, folder / name)
    names = (value for key, value in flatten(description) if key.rpartition(".")[2] == "type")
    return _usage(model, names_code=any(":" in str(name) for name in names))


def _copy_code(file: Path, folder: Path) -> str:
    name = f"{CODE}/{file.name}"
    while (folder / name).exists():  # two files of one name
        name = name.removesuffix(".py") + "_.py"
    (folder / CODE).mkdir(exist_ok=True)
    shutil.copyfile(file, folder / name)
    notice(f"The model needs your {file.name}, so the folder holds a copy of it, as {name}.")
    return name


def copy_encoder(source: Path, folder: Path) -> str:
    """The files that the hub would give for it, and no others."""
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
    method = "reconstruct" if isinstance(model, Tokenizer) else "translate"
    command, call = _USES[method if hasattr(model, method) else "sample"]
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
