"""Downloading exported models by their name on the Hugging Face hub."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from impasto.core.errors import UserError, first_line
from impasto.core.notices import notice
from impasto.storage.hub import refuse_if_denied
from impasto.storage.model_paths import CODE, TEXT_ENCODER

_NAME = re.compile(r"(hf:/*)?((\w[\w.-]*)/\w[\w.-]*)(?:@(\S+))?", re.ASCII)
_NEEDED = ("config.json", "model.safetensors")
_OPTIONAL = (f"{CODE}/*", f"{TEXT_ENCODER}/*", "imported.json", "discriminators.safetensors")
_SECONDS_TO_ANSWER = 5


def hub_name(text: str) -> tuple[str, str | None] | None:
    """Parse OWNER/NAME[@REVISION]. None if it may be a mistyped path, and lacks the prefix hf:."""
    match = _NAME.fullmatch(text)
    if match is None:
        return None
    prefix, repository, owner, revision = match.groups()
    if not prefix and (owner == "runs" or Path(owner).exists()):
        return None
    return repository, revision


@lru_cache
def fetch_model(repository: str, revision: str | None) -> Path:
    """Download a model into the hub's cache, once a process, so a command sees one revision."""
    import huggingface_hub as hub  # only here, as it takes a while

    absent = f"{repository} does not exist on this machine"
    api = hub.HfApi()
    wanted: dict[str, Any] = {"revision": revision, "allow_patterns": [*_NEEDED, *_OPTIONAL]}
    try:
        # One question without retries, so that a typing error is not answered a minute later.
        info = api.model_info(repository, revision=revision, timeout=_SECONDS_TO_ANSWER)
    except Exception as error:  # each HTTP library has its own kinds
        if getattr(getattr(error, "response", None), "status_code", 0) in (401, 403, 404):
            at = f" at {revision}" if revision else ""
            raise UserError(
                f"{absent}, and the Hugging Face hub has no such model{at} that you may "
                "read. Check the path or the name. For a private model, or a gated one whose "
                "licence you have accepted, run: hf auth login"
            ) from error
        try:
            folder = Path(api.snapshot_download(repository, local_files_only=True, **wanted))
        except (OSError, ValueError):
            raise UserError(
                f"{absent}, and the Hugging Face hub cannot be asked for it: {first_line(error)}. "
                f"Check the path; or fetch it elsewhere: hf download {repository} --local-dir DIR"
            ) from error
        notice(f"The hub cannot be reached, so this is the copy of {repository} from earlier.")
        return folder

    files = {file.rfilename for file in info.siblings or ()}
    try:
        # The small file first: somebody else's model.safetensors may be many gigabytes.
        if files.issuperset(_NEEDED):
            with open(api.hf_hub_download(repository, _NEEDED[0], revision=info.sha), "rb") as file:
                if b'"format_version"' in file.read(4096):
                    return Path(api.snapshot_download(repository, **wanted))
    except Exception as error:
        refuse_if_denied(error, repository)
        raise UserError(f"Cannot fetch {repository}: {first_line(error)}. Try again.") from error
    raise UserError(
        f"{repository} on the hub is no model of impasto. If it is a diffusers pipeline, convert "
        f"it first: impasto import {repository} --out DIR"
    )
