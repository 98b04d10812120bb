"""Fetching a pretrained model's files from the Hugging Face hub, or finding them in a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from impasto.core.errors import UserError
from impasto.core.notices import notice
from impasto.storage.model_paths import is_path

FILES = ["*.json", "*.txt", "*.model", "model*.safetensors", "*_Dense/model.safetensors"]
"""Settings, vocabularies and safetensors: nothing whose loading could run code."""
_IS_DRY_RUN = ContextVar("is_dry_run", default=False)


@contextmanager
def dry_run() -> Iterator[None]:
    """Inside, a large pretrained network is built from its settings alone, to be measured."""
    token = _IS_DRY_RUN.set(True)
    try:
        yield
    finally:
        _IS_DRY_RUN.reset(token)


def is_dry_run() -> bool:
    return _IS_DRY_RUN.get()


def fetch_folder(name: str, revision: str | None, *, purpose: str) -> tuple[Path, str | None]:
    """The folder with a model's `FILES` on this machine, and its commit if it is from the hub."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        if revision is not None:
            raise UserError(f"{name} is a folder, which has no revisions. Leave the revision out.")
        return folder, None
    if is_path(name):
        raise FileNotFoundError("there is no such folder")
    import huggingface_hub as hub  # only here, as it takes a while

    held = hub.try_to_load_from_cache(name, "model.safetensors", revision=revision)
    if not isinstance(held, str):
        if not hub.is_offline_mode():
            notice(f"{purpose} needs {name}. It is downloaded once, from the Hugging Face hub.")
    elif Path(held).parent.name == revision and Path(held).with_name("config.json").is_file():
        return Path(held).parent, revision  # a commit never changes, so the hub need not be asked
    folder = Path(hub.snapshot_download(name, revision=revision, allow_patterns=FILES))
    return folder, folder.name


def refuse_if_denied(error: BaseException, repository: str, advice: str = "") -> None:
    """If `error` came of the hub's denying access, raise a `UserError` that says how to get it."""
    page = f"https://huggingface.co/{repository}"
    cause: BaseException | None = error
    while cause is not None:
        if type(cause).__name__ == "GatedRepoError":
            raise UserError(
                f"{repository} is gated. Accept its licence at {page}, and then sign in here with "
                f"`hf auth login`.{advice}"
            ) from error
        if getattr(getattr(cause, "response", None), "status_code", None) in (401, 403):
            raise UserError(
                f"The Hugging Face hub has no model {repository} that you may read. Check its "
                f"name. If it is private or gated, accept any licence at {page}, and sign in here "
                f"with `hf auth login`.{advice}"
            ) from error
        cause = cause.__cause__
