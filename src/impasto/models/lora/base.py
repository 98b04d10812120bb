"""The base of an adapter: a diffusers pipeline on the hub or in a folder, or a single file.

Only settings, vocabularies and safetensors are read, and only into the classes that are named here,
so none of its code can run.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch

from impasto.core.errors import UserError, first_line, listed
from impasto.core.seeds import forked
from impasto.core.settings import validate
from impasto.interop import schedulers
from impasto.interop.importing.state_dicts import Mismatch
from impasto.models.lora.pipeline_files import PipelineFiles, fetch_settings, library
from impasto.models.lora.single_file import SingleFile
from impasto.nn.frozen import quietly, read_json
from impasto.nn.processes import Ddpm
from impasto.storage.cache import recall, remember
from impasto.storage.hub import is_dry_run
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
_SUPPORTED = "Stable Diffusion 1, 2 or XL, or a DDPM pipeline such as google/ddpm-cifar10-32"
_UNREAD = "0" * 64


def located(name: str, fingerprint: str | None = None) -> str:
    """A base on this machine by its full path, or else `name` as it is.

    An export names such a base without its folders. The machine that made it recalls those.
    """
    path = Path(name).expanduser()
    if path.is_dir():
        return str(path.resolve())
    # A file may be a link into a cache, whose target has neither suffix nor settings.
    if path.is_file():
        return str(path.parent.resolve() / path.name)
    return recall("base", name, fingerprint) or name


class Base:
    """Reads a pipeline's settings at once, and each network's weights when it is first needed."""

    def __init__(
        self, name: str, revision: str | None = None, prediction: str | None = None
    ) -> None:
        """`prediction` is what its U-Net predicts, in place of what its files say."""
        library("diffusers")  # a missing extra is named before anything is downloaded
        self.name = name
        self.revision: str | None = None
        """Its commit, if it is from the hub."""
        self._on_the_cpu: dict[str, Any] = {}
        with self._reading():
            self._open(revision, prediction)
            if isinstance(self.files, SingleFile):
                prediction = self.files.prediction
            scheduler = self.settings("scheduler", "scheduler_config.json")
            process = schedulers.process_of(scheduler)
            if prediction is not None:
                process["prediction"] = prediction
            self.process = validate(Ddpm, process)

            unet, vae = self.settings("unet"), self.settings("vae")
            self.clips = bool(scheduler.get("clip_sample", True)) and not vae
            self.channels: int = vae.get("in_channels", 3) if vae else unet["in_channels"]
            self.latent_channels: int = vae.get("latent_channels", 4) if vae else self.channels
            self._require_supported()
            self.stride: int = 2 ** (len(vae.get("block_out_channels", [64])) - 1)
            """Pixels from one latent to the next."""
            self.step: int = self.stride * 2 ** (len(unet["block_out_channels"]) - 1)
            """Pixels from one position of the U-Net's coarsest grid to the next."""
            self.size = self._usual_size()

    def _open(self, revision: str | None, prediction: str | None) -> None:
        """Find the `folder` of its settings, the `classes` of its networks, and their `files`."""
        path = Path(self.name).expanduser()
        remote = None if path.suffix in (".safetensors", ".ckpt") else hub_name(self.name)
        single_file = repository = None
        if path.is_dir():
            self.folder = path
        elif path.is_file():
            single_file = SingleFile(path, prediction)
            self.folder = single_file.settings
        elif remote:
            repository, branch = remote
            self.folder = fetch_settings(repository, revision or branch)
            self.revision = self.folder.name
        else:
            raise FileNotFoundError("there is no such folder or file")
        self.classes = _networks_in(self.folder)
        places = {part: self._place(part) for part in self.classes}
        self.files = single_file or PipelineFiles(self.folder, places, repository)

    def _require_supported(self) -> None:
        schedulers.require(self.settings("vae"), _PLAIN_VAE)
        unet = {
            "in_channels": self.latent_channels,
            "out_channels": self.latent_channels,
            "addition_embed_type": "text_time" if self.is_xl else None,
        }
        schedulers.require(self.settings("unet"), _PLAIN_UNET | unet)
        for part in self.text_encoders:
            words = self._place(part.replace("text_encoder", "tokenizer"))
            if not any((words / f"{stem}.json").exists() for stem in ("vocab", "tokenizer")):
                raise Mismatch(f"its {words.name} has no vocabulary")

    def _usual_size(self) -> tuple[int, int]:
        """The height and the width of the pictures that it was trained on."""
        if isinstance(self.files, SingleFile) and self.files.size is not None:
            return self.files.size
        size = self.settings("unet")["sample_size"]
        rows, columns = (size, size) if isinstance(size, int) else size
        return self.stride * rows, self.stride * columns

    def __deepcopy__(self, _: object) -> Self:
        return self

    @property
    def text_encoders(self) -> list[str]:
        return [part for part in self.classes if part.startswith("text_encoder")]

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

    @property
    def fingerprint(self) -> str:
        """A hash of the weights of all its networks."""
        if is_dry_run():
            return _UNREAD
        with self._reading():
            return self.files.fingerprint()

    def require(self, fingerprint: str | None, revision: str | None = None) -> None:
        """Use the weights with this fingerprint, or refuse.

        If those were the hub's at `revision`, that commit's weights serve in either precision.
        """
        if fingerprint is None or is_dry_run():
            return
        is_same_commit = revision is not None and revision == self.revision
        with self._reading():
            is_found = self.files.choose(fingerprint, may_fetch=not is_same_commit)
        if not (is_found or is_same_commit):
            raise UserError(
                f"The base {self.name} has other weights than the one that this adapter was "
                "trained on. Name a copy of that one: --base FOLDER, or for a run, base=FOLDER."
            )

    def public_name(self) -> str:
        """Its name for an export: that on the hub, or else the last part of its path."""
        if self.revision is not None:
            return self.name
        name = Path(self.name).name
        remember(self.name, "base", name, self.fingerprint)
        return name

    def load(self, part: str, dtype: torch.dtype = torch.float32) -> Any:
        """One of its networks, frozen and on the CPU. In a dry run its weights are left unset."""
        package = library(_NETWORKS[part][0])
        cls = getattr(package, self.classes[part])
        with self._reading(), quietly(package.logging), forked():
            if is_dry_run():
                self.files.check()
                with torch.device("meta"):
                    network = cls.from_config(self.settings(part)).to(dtype)
                network.to_empty(device="cpu")
            else:
                network = self.files.load(part, cls, dtype)
                # Weights mapped from a file are unaligned, which changes how CPU kernels round.
                for weight in network.parameters():
                    weight.data = weight.data.clone()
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
        """The tokenizer of the text encoder `part`."""
        package = library("transformers")
        name = part.replace("text_encoder", "tokenizer")
        if name not in self._on_the_cpu:
            with self._reading(), quietly(package.logging):
                self._on_the_cpu[name] = package.CLIPTokenizer.from_pretrained(self._place(name))
        return self._on_the_cpu[name]

    def _place(self, part: str) -> Path:
        """The folder of one of its parts. The first DDPM pipelines have no subfolders."""
        is_flat = not self.reads_text and not any((self.folder / part).glob("*config.json"))
        return self.folder if is_flat else self.folder / part

    def settings(self, part: str, file: str = "config.json") -> dict[str, Any]:
        """The settings of one of its parts. They are empty for a network that it does not have."""
        if part in _NETWORKS and part not in self.classes:
            return {}
        settings = read_json(self._place(part) / file)
        if settings is None:
            raise Mismatch(f"its {part} has no {file}")
        return dict(settings)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Turn any failure to read the base into a message that names it."""
        try:
            yield
        except Mismatch as error:
            raise UserError(
                f"{self.name} cannot be the base: {error}. Name {_SUPPORTED}, as diffusers' "
                "save_pretrained writes it, or as one .safetensors file."
            ) from error
        except UserError:
            raise
        except Exception as error:  # files, HTTP and settings each fail in kinds of their own
            raise UserError(
                f"Cannot load the base {self.name}: {first_line(error)}. Check its name. Without a "
                "network, fetch it elsewhere (hf download NAME --local-dir FOLDER), and name that "
                "folder: base=FOLDER to train, and --base FOLDER otherwise."
            ) from error


def _networks_in(folder: Path) -> dict[str, str]:
    """The class of each network that a pipeline's model_index.json lists."""
    index = read_json(folder / "model_index.json")
    if index is None:
        raise Mismatch("it has no model_index.json")
    parts = {k: v[1] for k, v in index.items() if isinstance(v, list) and v[1] and k not in _UNUSED}
    classes = {part: parts[part] for part in _NETWORKS if parts.get(part) in _NETWORKS[part][1:]}
    is_conditional = classes.get("unet") == "UNet2DConditionModel"
    if classes != parts or list(classes) not in _LAYOUTS or is_conditional != ("vae" in classes):
        raise Mismatch(f"it is a {index.get('_class_name')} of {listed(list(parts.values()))}")
    return classes
