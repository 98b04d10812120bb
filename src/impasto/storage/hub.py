"""Pretrained networks, by their name on the Hugging Face hub or from a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from impasto.core.errors import UserError
from impasto.core.extras import require
from impasto.storage.model_paths import is_path

FILES = ["*.json", "*.txt", "*.model", "model*.safetensors", "*_Dense/model.safetensors"]
_MOVED = " Say where it is now: text.encoder=FOLDER in training, --text-encoder FOLDER afterwards."


def load_pretrained(name: str, *, purpose: str, revision: str | None = None) -> Any:
    """Frozen, in float32. Only safetensors are read, and no code that comes with them is run."""
    with fetching(name, purpose) as transformers:
        network = transformers.AutoModel.from_pretrained(
            located(name),
            revision=revision,
            use_safetensors=True,
            trust_remote_code=False,
            dtype=torch.float32,
        )
    return network.eval().requires_grad_(False)


def fetch_folder(name: str, revision: str | None, *, purpose: str) -> tuple[Path, str | None]:
    """A model's settings, vocabulary and safetensors on this machine; and its commit, if any."""
    if (folder := Path(name).expanduser()).is_dir():
        if revision is not None:
            raise UserError(f"{name} is a folder, which has no revisions. Leave the revision out.")
        return folder, None
    if is_path(name):
        raise UserError(
            f"{purpose} needs the model in {name}, but there is no such folder.{_MOVED}"
        )
    with fetching(name, purpose):
        hub = require("huggingface_hub", extra="hub", purpose=purpose)
        folder = Path(hub.snapshot_download(name, revision=revision, allow_patterns=FILES))
    return folder, folder.name


def located(name: str) -> str:
    folder = Path(name).expanduser()
    return str(folder) if folder.is_dir() else name


def first_line(error: BaseException) -> str:
    """Of another package's error, to stand inside a sentence of ours."""
    return " ".join(str(error).split("\n")[0].split())[:300].rstrip(".") or type(error).__name__


@contextmanager
def fetching(name: str, purpose: str) -> Iterator[Any]:
    """The transformers package, kept quiet, with its failures told in plain words."""
    transformers = require("transformers", extra="hub", purpose=purpose)
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    except UserError:
        raise
    except Exception as error:  # files, HTTP and unknown architectures each have their own kinds
        way_out = (
            "Name a folder with its config.json and safetensors, as `hf download` writes it."
            if Path(name).expanduser().is_dir()
            else f"Check its name. Without a network, fetch it elsewhere (hf download {name} "
            "--local-dir FOLDER), and name that folder: in the settings (text.encoder=FOLDER, "
            "perceptual.backbone=FOLDER, evaluation.backbone=FOLDER), or for a trained model as "
            "--text-encoder FOLDER or --backbone FOLDER."
        )
        raise UserError(
            f"{purpose} needs the model {name}, which cannot be loaded: {first_line(error)}. "
            + way_out
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
