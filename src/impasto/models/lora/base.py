"""The base of an adapter: a pretrained diffusers pipeline, on the hub or in a folder.

Only settings, vocabularies and safetensors are read, and only into the classes that are named here,
so none of its code can run.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import torch

from impasto.core.errors import UserError, listed
from impasto.core.extras import require
from impasto.core.notices import notice
from impasto.core.seeds import forked
from impasto.core.settings import Tree, validate
from impasto.interop import schedulers
from impasto.interop.importing.state_dicts import Mismatch
from impasto.nn.frozen import quietly, read_json
from impasto.nn.processes import Ddpm
from impasto.storage.hub import first_line
from impasto.storage.model_hub import hub_name

_NETWORKS = {
    "unet": ("diffusers", "UNet2DConditionModel", "UNet2DModel"),
    "vae": ("diffusers", "AutoencoderKL"),
    "text_encoder": ("transformers", "CLIPTextModel"),
    "text_encoder_2": ("transformers", "CLIPTextModelWithProjection"),
}
_UNUSED = ("scheduler", "tokenizer", "tokenizer_2", "safety_checker", "feature_extractor")
_LAYOUTS = (["unet"], ["unet", "vae", "text_encoder"], list(_NETWORKS))
_PLAIN_UNET = dict.fromkeys(("class_embed_type", "num_class_embeds", "time_cond_proj_dim"))
_PLAIN_VAE = dict.fromkeys(("latents_mean", "latents_std", "shift_factor"))
_STEMS = {"diffusers": "diffusion_pytorch_model", "transformers": "model"}
_SUPPORTED = "Stable Diffusion 1, 2 or XL, or a DDPM pipeline such as google/ddpm-cifar10-32"


def library(name: str) -> Any:
    return require(name, extra="lora", purpose="lora")


class Base:
    """Reads a pipeline's settings at once, and each network's weights when it is first needed."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name, self._on_the_cpu = name, dict[str, Any]()
        with self._reading():
            self.folder, self.revision = _fetch_settings(name, revision)
            self.classes = _networks_in(read_json(self.folder / "model_index.json"))
            unet, vae = self._settings("unet"), self._settings("vae")
            scheduler = self._settings("scheduler", "scheduler_config.json")
            self.process = validate(Ddpm, schedulers.process_of(scheduler))
            self.clips = bool(scheduler.get("clip_sample", True)) and not vae
            self.channels: int = vae.get("in_channels", 3) if vae else unet["in_channels"]
            self.latent_channels: int = vae.get("latent_channels", 4) if vae else self.channels
            schedulers.require(vae, _PLAIN_VAE)
            ends = dict.fromkeys(("in_channels", "out_channels"), self.latent_channels)
            schedulers.require(unet, _PLAIN_UNET | ends)
            schedulers.require(unet, {"addition_embed_type": "text_time" if self.is_xl else None})
            for part in (part for part in self.classes if part.startswith("text")):
                words = self._place(part.replace("text_encoder", "tokenizer"))
                if not any((words / f"{stem}.json").exists() for stem in ("vocab", "tokenizer")):
                    raise Mismatch(f"its {words.name} has no vocabulary")
            # Pixels from one latent to the next; and from one of the U-Net's coarsest to the next.
            self.stride: int = 2 ** (len(vae.get("block_out_channels", "1")) - 1)
            self.step: int = self.stride * 2 ** (len(unet["block_out_channels"]) - 1)
            size = unet["sample_size"]
            rows, columns = (size, size) if isinstance(size, int) else size
            self.size: tuple[int, int] = self.stride * rows, self.stride * columns

    def __deepcopy__(self, _: object) -> Self:
        return self

    @property
    def reads_text(self) -> bool:
        return "text_encoder" in self.classes

    @property
    def is_xl(self) -> bool:
        return "text_encoder_2" in self.classes

    @property
    def has_zeros_for_no_text(self) -> bool:
        index = read_json(self.folder / "model_index.json")
        return self.is_xl and index.get("force_zeros_for_empty_prompt", True)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights of all its networks."""
        with self._reading():
            files = (file for part in self.classes for file in self._weights(part))
            hashes = (_hash(file, file.stat().st_mtime_ns, file.stat().st_size) for file in files)
            return hashlib.sha256(b"".join(hashes)).hexdigest()

    def require(self, fingerprint: str | None) -> None:
        if fingerprint not in (None, self.fingerprint):
            raise UserError(
                f"The base {self.name} has other weights than the one that this adapter was "
                "trained on. Name a copy of that one: --base FOLDER, or for a run, base=FOLDER."
            )

    def load(self, part: str, dtype: torch.dtype = torch.float32) -> Any:
        """One of its networks, frozen and on the CPU."""
        package = library(_NETWORKS[part][0])
        with self._reading(), quietly(package.logging), forked():
            variant = "fp16" if ".fp16" in self._weights(part)[0].name else None
            options = {"dtype" if part.startswith("text") else "torch_dtype": dtype}
            network, found = getattr(package, self.classes[part]).from_pretrained(
                self._place(part),
                use_safetensors=True,
                variant=variant,
                output_loading_info=True,
                **options,
            )
            if found["missing_keys"]:
                raise Mismatch(f"its {part} lacks {listed(sorted(found['missing_keys']), 2)}")
        return network.eval().requires_grad_(False)

    @contextmanager
    def visiting(self, part: str, device: torch.device) -> Iterator[Any]:
        """An encoder on the device. It leaves afterwards, as the U-Net needs the room."""
        if part not in self._on_the_cpu:
            self._on_the_cpu[part] = self.load(part)
        network = self._on_the_cpu[part]
        home = network.device  # it may be visiting already
        try:
            with torch.no_grad(), torch.autocast(device.type, enabled=False):
                yield network.to(device)
        finally:
            network.to(home)

    def tokenizer(self, part: str) -> Any:
        """That of the text encoder `part`."""
        package, name = library("transformers"), part.replace("text_encoder", "tokenizer")
        if name not in self._on_the_cpu:
            with self._reading(), quietly(package.logging):
                self._on_the_cpu[name] = package.CLIPTokenizer.from_pretrained(self._place(name))
        return self._on_the_cpu[name]

    def _place(self, part: str) -> Path:
        """The first DDPM pipelines have no subfolders."""
        is_flat = not self.reads_text and not any((self.folder / part).glob("*config.json"))
        return self.folder if is_flat else self.folder / part

    def _settings(self, part: str, file: str = "config.json") -> Tree:
        if part in _NETWORKS and part not in self.classes:
            return {}
        if (found := read_json(self._place(part) / file)) is None:
            raise Mismatch(f"its {part} has no {file}")
        return dict(found)

    def _weights(self, part: str) -> list[Path]:
        """A network's files, downloaded if need be. Those in half precision are the last resort."""
        place, stem = self._place(part), _STEMS[_NETWORKS[part][0]]
        for name in (stem, f"{stem}.fp16"):
            patterns = f"{name}.safetensors", f"{name}-*.safetensors"
            if self.revision and not (place / patterns[0]).is_file():
                below = tuple((place / p).relative_to(self.folder).as_posix() for p in patterns)
                _fetch_weights(self.name, self.revision, part, below)
            if found := sorted(file for pattern in patterns for file in place.glob(pattern)):
                return found
        raise Mismatch(f"its {part} has no {stem}.safetensors, and other formats could run code")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Mismatch as error:
            raise UserError(
                f"{self.name} cannot be the base: {error}. Name {_SUPPORTED}, as diffusers' "
                "save_pretrained writes it."
            ) from error
        except UserError:
            raise
        except Exception as error:  # files, HTTP and settings each fail in kinds of their own
            raise UserError(
                f"Cannot load the base {self.name}: {first_line(error)}. Check its name. Without a "
                "network, fetch it elsewhere (hf download NAME --local-dir FOLDER), and name that "
                "folder: base=FOLDER to train, and --base FOLDER otherwise."
            ) from error


def _networks_in(index: Tree | None) -> dict[str, str]:
    """The class of each network that model_index.json lists."""
    if index is None:
        raise Mismatch("it has no model_index.json")
    parts = {k: v[1] for k, v in index.items() if isinstance(v, list) and v[1] and k not in _UNUSED}
    classes = {part: parts[part] for part in _NETWORKS if parts.get(part) in _NETWORKS[part][1:]}
    is_conditional = classes.get("unet") == "UNet2DConditionModel"
    if classes != parts or list(classes) not in _LAYOUTS or is_conditional != ("vae" in classes):
        raise Mismatch(f"it is a {index.get('_class_name')} of {listed(list(parts.values()))}")
    return classes


def _fetch_settings(name: str, revision: str | None) -> tuple[Path, str | None]:
    """The pipeline's folder on this machine, and its commit if it is from the hub."""
    if (path := Path(name).expanduser()).is_dir():
        return path, None
    if path.is_file():
        raise Mismatch("it is a single file, which diffusers' from_single_file can convert")
    if (remote := hub_name(name)) is None:
        raise FileNotFoundError("there is no such folder")
    folder = _snapshot(remote[0], revision or remote[1], ("*.json", "*/merges.txt"))
    return folder, folder.name


@lru_cache
def _fetch_weights(name: str, revision: str, part: str, patterns: tuple[str, ...]) -> None:
    notice(f"Fetching the {part} of {name} from the Hugging Face hub. It is kept for later.")
    _snapshot((hub_name(name) or (name,))[0], revision, patterns)


@lru_cache
def _snapshot(repository: str, revision: str | None, patterns: tuple[str, ...]) -> Path:
    download = library("huggingface_hub").snapshot_download
    return Path(download(repository, revision=revision, allow_patterns=list(patterns)))


@lru_cache
def _hash(path: Path, *_stamp: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
