"""From what the user names to a file, and from that file to the importer that knows it."""

import re
from pathlib import Path
from typing import Protocol

from impasto.core.errors import UserError, listed
from impasto.interop.importing.checkpoint import Checkpoint, Converted
from impasto.interop.importing.tables import Weights
from impasto.models.diffusion import diffusers_import as diffusers
from impasto.models.gan import importer as efficient_t2i
from impasto.models.music import importer as polyffusion
from impasto.models.tokenizers.dvae import importer as unitable
from impasto.models.tokenizers.vqvae import importer as vqvae2
from impasto.models.translation.importers import cyclegan, munit, ugatit


class Format(Protocol):
    """What each importer's module has."""

    @property
    def PROJECT(self) -> str: ...

    @property
    def FILES(self) -> tuple[str, ...]:
        """Where its checkpoints lie in a run's folder, the most wanted first."""

    def recognises(self, checkpoint: Checkpoint) -> bool: ...

    def convert(self, checkpoint: Checkpoint) -> Converted: ...


FORMATS: tuple[Format, ...] = (
    *(diffusers, unitable, vqvae2, cyclegan, ugatit, munit, efficient_t2i, polyffusion),
)
SUPPORTED = f"Supported: {'; '.join(format.PROJECT for format in FORMATS)}."

_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors")
# Files that users will try, by what their tensors or networks are called.
_REFUSED = {
    r"(background|horizontal|vertical)\b": (
        "a PixelSNAIL prior. Those of vvvm23's VQ-VAE-2 cannot be used: its one-hot encoding turns "
        "on every code of a map at every position, so they have seen the future, and no layout. "
        "Import the autoencoder, and then: impasto train prior DATA --out RUN tokenizer=MODEL"
    ),
    r"quantize_[tb]\.embed": "rosinality's VQ-VAE-2, which is another network than vvvm23's.",
    r"model\.0\.weight|cnns\.0\.|emb_proj\.|mlp_0\.0\.": (
        "a network that only training needs, such as a discriminator. Name the generator's file; "
        "this one is then found beside it."
    ),
    r"generator_\w+$": "a trainer's file whose networks are its user's own, and unknown to us.",
    r"(model\.)?ddpm\.eps_model\.": "Polyffusion's ddpm baseline, which has another U-Net.",
}


def is_hub_name(name: str) -> bool:
    path = Path(name)
    is_local = path.parent.exists() or path.suffix in _SUFFIXES
    return not is_local and bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name))


def locate(path: Path) -> Path:
    """The file itself; or in a run's folder, the one to prefer, and of several epochs the last."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Name a file, a folder, or OWNER/NAME on the hub.")
    if not path.is_dir():
        return path
    for pattern in (pattern for format in FORMATS for pattern in format.FILES):
        if found := [file for file in path.glob(pattern) if file.is_file()]:
            return max(found, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), file.name))
    if any((folder / "model.safetensors").is_file() for folder in (path, path / "model")):
        raise UserError(
            f"{path} holds a model.safetensors. If impasto wrote it, every command takes it as it "
            f"is. {SUPPORTED}"
        )
    held = sorted(file.name for file in path.iterdir())
    if len(files := [name for name in held if name.endswith(_SUFFIXES)]) == 1:
        return path / files[0]
    raise UserError(
        f"{path} holds {listed(held, 6) or 'nothing'}, and no checkpoint by a known name. Name "
        f"the file itself. {SUPPORTED}"
    )


def detect(checkpoint: Checkpoint) -> Format:
    for format in FORMATS:
        if format.recognises(checkpoint):
            return format
    names = list(checkpoint.weights) or list(map(str, checkpoint.content))
    inner = [*names, *Weights.of(checkpoint.content.get("a"))]
    if checkpoint.path.name.startswith("pixelsnail-"):
        inner.append("background")
    for pattern, what in _REFUSED.items():
        if any(re.match(pattern, name) for name in inner):
            raise UserError(f"{checkpoint.path} looks like {what}\n{SUPPORTED}")
    kind = "tensors" if checkpoint.weights else "entries"
    found = (
        f"the {kind} {listed([name[:80] for name in names], 5)}" if names else "no named tensors"
    )
    raise UserError(f"{checkpoint.path} is of no known format: it holds {found}. {SUPPORTED}")
