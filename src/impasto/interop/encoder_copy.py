"""Copying a text encoder's folder into an export, without the user's other files and paths."""

import json
import shutil
from pathlib import Path

from impasto.core.errors import UserError
from impasto.core.notices import notice
from impasto.nn.frozen import read_json
from impasto.storage.model_folder import CONFIG
from impasto.storage.model_paths import TEXT_ENCODER, inside, is_absolute

_SETTINGS = ("config.json", "tokenizer_config.json", "config_sentence_transformers.json")
_OTHER_FILES = (
    "modules.json",
    "sentence_*_config.json",
    "model*.safetensors",
    "model.safetensors.index.json",
    "tokenizer.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "*.model",
)


def copy_encoder(source: Path, folder: Path) -> str:
    """Copy the files that loading the encoder reads. Gives the copy's name within `folder`."""
    if not source.is_dir():
        raise UserError(
            f"The model's text encoder was in {source}, which is gone. Put it back, or correct "
            f"data.text.encoder in the model's {CONFIG}."
        )
    modules = read_json(source / "modules.json") or ()
    for subfolder in {"", *(module["path"] for module in modules)}:
        target = inside(folder / TEXT_ENCODER, subfolder)
        for pattern in (*_SETTINGS, *_OTHER_FILES):
            for file in (source / subfolder).glob(pattern):
                target.mkdir(parents=True, exist_ok=True)
                copy = _copy_without_paths if pattern in _SETTINGS else shutil.copyfile
                copy(file, target / file.name)
    notice(f"The text encoder is a folder of yours, so a copy goes along, as {TEXT_ENCODER}/.")
    return TEXT_ENCODER


def _copy_without_paths(file: Path, target: Path) -> None:
    """Copy a JSON file without the full paths that transformers notes there and never reads."""

    def without_paths(table: dict[str, object]) -> dict[str, object]:
        return {key: value for key, value in table.items() if not is_absolute(value)}

    settings = json.loads(file.read_bytes(), object_hook=without_paths)
    target.write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")
