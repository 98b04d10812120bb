"""Fetching a pretrained model's files from the Hugging Face hub, or finding them in a folder."""

from pathlib import Path

from impasto.core.errors import UserError
from impasto.core.extras import require
from impasto.core.notices import notice
from impasto.storage.model_paths import is_path

FILES = ["*.json", "*.txt", "*.model", "model*.safetensors", "*_Dense/model.safetensors"]
"""Settings, vocabularies and safetensors: nothing whose loading could run code."""


def fetch_folder(name: str, revision: str | None, *, purpose: str) -> tuple[Path, str | None]:
    """The folder with a model's `FILES` on this machine, and its commit if it is from the hub."""
    if (folder := Path(name).expanduser()).is_dir():
        if revision is not None:
            raise UserError(f"{name} is a folder, which has no revisions. Leave the revision out.")
        return folder, None
    if is_path(name):
        raise FileNotFoundError("there is no such folder")
    hub = require("huggingface_hub", extra="hub", purpose=purpose)
    held = hub.try_to_load_from_cache(name, "model.safetensors", revision=revision)
    if not isinstance(held, str):
        if not hub.is_offline_mode():
            notice(f"{purpose} needs {name}. It is downloaded once, from the Hugging Face hub.")
    elif Path(held).parent.name == revision and Path(held).with_name("config.json").is_file():
        return Path(held).parent, revision  # a commit never changes, so the hub need not be asked
    folder = Path(hub.snapshot_download(name, revision=revision, allow_patterns=FILES))
    return folder, folder.name


def first_line(error: BaseException) -> str:
    """The first line of another package's error, to stand inside a sentence of ours."""
    return " ".join(str(error).split("\n")[0].split())[:300].rstrip(".") or type(error).__name__
