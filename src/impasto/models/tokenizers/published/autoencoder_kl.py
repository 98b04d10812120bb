"""diffusers' `AutoencoderKL`, such as Stable Diffusion's, as a frozen tokenizer."""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import JsonValue
from torch import Tensor

from impasto.core.errors import UserError, first_line
from impasto.core.extras import require
from impasto.core.notices import notice
from impasto.core.seeds import forked
from impasto.core.settings import Settings
from impasto.core.specs import DataSpec, Grid
from impasto.inference.coder import ContinuousCoder
from impasto.models.tokenizers import TokenizerFamily
from impasto.nn.frozen import quietly, read_json
from impasto.storage.model_hub import hub_name

_WEIGHTS = "diffusion_pytorch_model.safetensors"
_PLACES = ("", "vae")  # on its own, or in a pipeline
_PURPOSE = "An AutoencoderKL"


class AutoencoderKl(ContinuousCoder):
    """A latent is the mean of the encoder's distribution. The codec measures its scale."""

    class Config(Settings):
        diffusers: dict[str, JsonValue]
        """The arguments of diffusers' class."""

    family = TokenizerFamily()

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        diffusers = require("diffusers", extra="diffusers", purpose=_PURPOSE)
        with quietly(diffusers.logging):
            self.network: Any = diffusers.AutoencoderKL.from_config(config.diffusers)
        sizes = self.network.config
        stride = 2 ** (len(sizes.block_out_channels) - 1)
        self.levels = (Grid(stride=stride, codes=0, width=sizes.latent_channels),)

    def to_latents(self, images: Tensor) -> Tensor:
        return self.network.encode(images).latent_dist.mean

    def from_latents(self, latents: Tensor) -> Tensor:
        return self.network.decode(latents).sample


def load(name: str) -> AutoencoderKl | None:
    """The autoencoder in a folder or on the hub; None if the name stands for something else."""
    folder = _find(name)
    if folder is None:
        return None
    if not (folder / _WEIGHTS).is_file():
        raise UserError(
            f"{folder} has no {_WEIGHTS}, and other formats could run code. Save it again with "
            "diffusers: AutoencoderKL.from_pretrained(...).save_pretrained(FOLDER)."
        )
    diffusers = require("diffusers", extra="diffusers", purpose=_PURPOSE)
    try:
        with quietly(diffusers.logging), forked():
            # It knows the names that the weights had in older releases.
            network = diffusers.AutoencoderKL.from_pretrained(
                folder, use_safetensors=True, low_cpu_mem_usage=False
            )
            model = _like(network)
    except Exception as error:  # files and settings fail in kinds of their own
        raise UserError(f"Cannot load {name}: {first_line(error)}. Fetch it again.") from error
    model.network.load_state_dict(network.state_dict())
    return model.eval().requires_grad_(False)


def _like(network: Any) -> AutoencoderKl:
    """A model of ours with the settings of diffusers' network, but not yet its weights."""
    arguments = {key: value for key, value in network.config.items() if not key.startswith("_")}
    side = arguments["sample_size"]
    spec = DataSpec(
        channels=arguments["in_channels"], height=side, width=side, details={"any_size": True}
    )
    return AutoencoderKl(AutoencoderKl.Config(diffusers=json.loads(json.dumps(arguments))), spec)


def _find(name: str) -> Path | None:
    path = Path(name).expanduser()
    if path.exists():
        folders = (path / place for place in _PLACES)
        return next((folder for folder in folders if _describes_one(folder / "config.json")), None)
    remote = hub_name(name)
    if remote is None:
        return None
    import huggingface_hub as hub

    for place in _PLACES:
        fetch = partial(hub.HfApi().hf_hub_download, remote[0], subfolder=place, revision=remote[1])
        try:
            config = Path(fetch("config.json"))
        except Exception:  # the search for a model of ours will say why
            continue
        if _describes_one(config):
            if not config.with_name(_WEIGHTS).is_file():
                notice(f"Downloading {name} from the Hugging Face hub, once.")
                with suppress(hub.errors.EntryNotFoundError):
                    fetch(_WEIGHTS)
            return config.parent
    return None


def _describes_one(config: Path) -> bool:
    with suppress(ValueError, AttributeError, RecursionError):
        return bool((read_json(config) or {}).get("_class_name") == "AutoencoderKL")
    return False
