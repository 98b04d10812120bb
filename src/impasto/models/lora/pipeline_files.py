"""The files of a diffusers pipeline, in a folder or on the hub: finding, fetching and hashing."""

import hashlib
import itertools
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from impasto.core.errors import listed
from impasto.core.extras import require
from impasto.core.notices import notice
from impasto.interop.importing.state_dicts import Mismatch
from impasto.storage.cache import file_hash
from impasto.storage.hub import refuse_if_denied

_FULL = ""
_HALF = ".fp16"


def library(name: str) -> Any:
    return require(name, extra="lora", purpose="lora")


def fingerprint_of(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(map(file_hash, files))).hexdigest()


def fetch_settings(repository: str, revision: str | None) -> Path:
    """Download a pipeline's settings and vocabularies. The folder's name is the commit."""
    bars = library("huggingface_hub.utils")
    were_shown = not bars.are_progress_bars_disabled()
    bars.disable_progress_bars()  # or every command would draw one, for a few kilobytes
    try:
        return _snapshot(repository, revision, ("*.json", "*/merges.txt"))
    finally:
        if were_shown:
            bars.enable_progress_bars()


class PipelineFiles:
    """The weights of a pipeline's networks, each of which may come in full or half precision.

    `places` has each network's folder below `root`. With a `repository`, `root` is its snapshot in
    the hub's cache: whatever is there serves, and what is not is fetched, in half precision if the
    hub has that.
    """

    def __init__(self, root: Path, places: Mapping[str, Path], repository: str | None) -> None:
        self._root = root
        self._places = places
        self._repository = repository
        self._chosen: dict[str, list[Path]] = {}

    def fingerprint(self) -> str:
        return fingerprint_of(file for part in self._places for file in self._files(part))

    def choose(self, fingerprint: str, *, may_fetch: bool) -> bool:
        """Use the files that have this fingerprint. False if there are none."""
        for variants in itertools.product(*map(self._variants, self._places)):
            if fingerprint_of(itertools.chain(*variants)) == fingerprint:
                self._chosen = dict(zip(self._places, variants, strict=True))
                return True
        if not (may_fetch and self._repository):
            return False
        for part, precision in itertools.product(self._places, (_FULL, _HALF)):
            if not self._present(part, precision):
                self._fetch(part, precision)
        return self.choose(fingerprint, may_fetch=False)

    def check(self) -> None:
        """Refuse a folder that lacks a network. Nothing is read or fetched."""
        if not self._repository:
            for part in self._places:
                self._variants(part)

    def load(self, part: str, cls: Any, dtype: torch.dtype) -> Any:
        network, report = cls.from_pretrained(
            self._places[part],
            use_safetensors=True,
            variant="fp16" if _HALF in self._files(part)[0].name else None,
            output_loading_info=True,
            **{"dtype" if part.startswith("text") else "torch_dtype": dtype},
        )
        if report["missing_keys"]:
            raise Mismatch(f"its {part} lacks {listed(sorted(report['missing_keys']), 2)}")
        return network

    def _files(self, part: str) -> list[Path]:
        if part not in self._chosen:
            self._chosen[part] = self._variants(part)[0]
        return self._chosen[part]

    def _variants(self, part: str) -> list[list[Path]]:
        """A network's files in each precision that is on this machine, the preferred first."""
        present = (self._present(part, precision) for precision in (_FULL, _HALF))
        variants = [files for files in present if files]
        if self._repository:
            if not variants:
                notice(f"Fetching the {part} of {self._repository}. It is kept for later.")
                files = self._fetch(part, _HALF) or self._fetch(part, _FULL)
                variants = [files] if files else []
            # The earlier download, so that a later one does not change the weights of a run.
            variants.sort(key=lambda files: files[0].lstat().st_mtime_ns)
        if not variants:
            name = _patterns(part, _FULL)[0]
            raise Mismatch(f"its {part} has no {name}, and other formats could run code")
        return variants

    def _present(self, part: str, precision: str) -> list[Path]:
        """A network's one file or all its shards; or nothing, if a download of them broke off."""
        matches = (self._places[part].glob(pattern) for pattern in _patterns(part, precision))
        files = sorted(file for file in itertools.chain(*matches) if file.is_file())
        shards = re.search(r"-of-(\d+)", files[0].name) if files else None
        return [] if shards and len(files) < int(shards[1]) else files

    def _fetch(self, part: str, precision: str) -> list[Path]:
        assert self._repository is not None
        below = self._places[part].relative_to(self._root)
        patterns = tuple((below / pattern).as_posix() for pattern in _patterns(part, precision))
        _snapshot(self._repository, self._root.name, patterns)
        return self._present(part, precision)


def _patterns(part: str, precision: str) -> tuple[str, str]:
    stem = "model" if part.startswith("text") else "diffusion_pytorch_model"
    return f"{stem}{precision}.safetensors", f"{stem}{precision}-*.safetensors"


@lru_cache
def _snapshot(repository: str, revision: str | None, patterns: tuple[str, ...]) -> Path:
    hub = library("huggingface_hub")
    verbosity = hub.logging.get_verbosity()
    hub.logging.set_verbosity_error()  # it would warn that a pipeline has no half precision
    try:
        folder = hub.snapshot_download(repository, revision=revision, allow_patterns=list(patterns))
    except OSError as error:
        refuse_if_denied(error, repository)
        raise
    finally:
        hub.logging.set_verbosity(verbosity)
    return Path(folder)
