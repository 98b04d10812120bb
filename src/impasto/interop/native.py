"""Export in our own format: a model folder that refers to no file outside itself."""

import re
import shutil
from pathlib import Path
from typing import Any

from impasto.core.errors import UserError, listed
from impasto.core.model import Model
from impasto.core.notices import notice
from impasto.core.own_code import class_paths, main_paths
from impasto.core.settings import flatten
from impasto.interop.encoder_copy import copy_encoder
from impasto.interop.importing.formats import formats
from impasto.interop.importing.record import HELPERS, read_record, write_record
from impasto.storage import model_code
from impasto.storage.atomic import read_header, write_json, write_tensors
from impasto.storage.model_folder import CONFIG, CONFIG_HASH, WEIGHTS, config_hash, describe
from impasto.storage.model_paths import CODE, inside, is_absolute, with_paths

_NAMES_A_FILE = re.compile(r"[/\\]|\.(pth?|ckpt|bin|safetensors)\b")


def write(model: Model, folder: Path, *, source: Path, recipe: str, with_data: bool) -> str:
    """Write the model from the folder `source`, and return the card's section on its use."""
    copies: dict[str, str] = {}

    def copied(path: str) -> str:
        if path not in copies:
            copy = _copy_code if path.endswith(".py") else copy_encoder
            copies[path] = f"./{copy(Path(path).expanduser(), folder)}"
        return copies[path]

    original = describe(model)
    _copy_main(original, source, folder)
    description = with_paths(original, copied) | {"recipe": recipe}
    if not with_data:
        _require_no_paths(description)
    write_json(folder / CONFIG, description)
    header = read_header(source / WEIGHTS) | {CONFIG_HASH: config_hash(folder / CONFIG)}
    write_tensors(folder / WEIGHTS, model.state_dict(), header)
    _copy_import_record(source, folder)
    return _usage(model, names_code=bool(class_paths(original)))


def _require_no_paths(description: dict[str, Any]) -> None:
    """A user's own class may have a setting that is a path, which we can neither copy nor drop."""
    settings = {"model": description["config"], "details": description["data"].get("details", {})}
    for key, value in flatten(settings):
        if any(map(is_absolute, value if isinstance(value, list) else [value])):
            raise UserError(
                f"The model's {key} is a path of this machine, {value}, which the export would "
                "show. Pass --with-data to allow that."
            )


def _copy_import_record(source: Path, folder: Path) -> None:
    """Copy what an imported model needs to be fine-tuned, without the user's names of files."""
    record = read_record(source)
    if record is not None:
        usual_names = {Path(pattern).name for format in formats() for pattern in format.files}
        is_on_the_hub = "/" in record.file
        file = record.file if is_on_the_hub or record.file in usual_names else ""
        notes = tuple(note for note in record.notes if not _NAMES_A_FILE.search(note))
        write_record(folder, record.model_copy(update={"file": file, "notes": notes}), {})
    if (source / HELPERS).is_file():
        shutil.copyfile(source / HELPERS, folder / HELPERS)


def _copy_main(description: dict[str, Any], source: Path, folder: Path) -> None:
    """Copy the classes of a script or a notebook: as the model has stored them, or as they are."""
    paths = main_paths(description)
    if not paths:
        return
    stored = inside(source, model_code.FILE)
    if stored.is_file():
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


def _usage(model: Model, *, names_code: bool) -> str:
    """The card's section with a command and a program that use the folder."""
    command, call = model.family.guide.usage
    command = command.format("MODEL")
    load = '"MODEL"'
    parts = ["With impasto installed, `MODEL` is this folder, or its name on the Hugging Face hub."]
    if names_code:
        parts.append("It names Python classes, which loading runs. Read them before you allow it.")
        command += " --trust-code"
        load += ", trust_code=True"
    if not model.holds_all_weights and not model.config.revision:
        parts.append("`BASE` is your copy of the base that it was trained on.")
        command += " --base BASE"
        load += ', base="BASE"'
    text = model.spec.text
    if text is not None and not text.captions and call.startswith("model.sample("):
        if text.encoder:
            command += ' --prompt "YOUR TEXT"'
            call = call.removesuffix(")") + ', prompt="YOUR TEXT")'
        else:
            command += " --vectors VECTORS.npy"
            call = call.removesuffix(")") + f", prompt=vectors)  # vectors are (N, {text.width})"
    if "images" in call:
        call += "  # images are (N, C, H, W), in [0, 1]"
    parts.append(f"```bash\nimpasto {command}\n```")
    parts.append(f"```python\nimport impasto\n\nmodel = impasto.load({load})\nresult = {call}\n```")
    return "\n\n".join(parts)
