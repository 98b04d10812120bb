"""Frozen pretrained networks from the Hugging Face hub or a folder: text encoders and backbones."""

import hashlib
import inspect
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from impasto.core.errors import UserError, first_line
from impasto.core.seeds import forked, reseed
from impasto.storage.cache import file_hash
from impasto.storage.hub import fetch_folder, refuse_if_denied
from impasto.storage.model_paths import is_path

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Architectures whose published weights all take ImageNet's mean and standard deviation.
_IMAGENET_TYPES = ("resnet", "dinov2")


class Role(NamedTuple):
    """What a frozen network is for, as messages put it."""

    purpose: str
    setting: str
    """How the user names a folder for it."""
    without: str | None = None
    """The setting that trains without it, if it is a default."""


class FrozenNetwork(nn.Module):
    """A pretrained transformers model in float32, which is never trained and never stored.

    Only safetensors are read, and no code that comes with them is run. A state dict holds the
    network's fingerprint in place of its weights, and refuses to load into another network.
    """

    def __init__(self, name: str, role: Role, revision: str | None = None) -> None:
        super().__init__()
        self.name, self.role = name, role
        with self.loading() as transformers, forked():
            self.folder, self.revision = fetch_folder(name, revision, purpose=role.purpose)
            # A Sentence Transformers model may keep its network in a subfolder.
            modules = read_json(self.folder / "modules.json") or ()
            inside = (m["path"] for m in modules if m["type"].endswith(".Transformer"))
            self.network_folder = self.folder / next(inside, "")
            reseed(torch.device("cpu"), "backbone")  # for any weights that the files lack
            self.network: Any = transformers.AutoModel.from_pretrained(
                self.network_folder,
                use_safetensors=True,
                trust_remote_code=False,
                dtype=torch.float32,
            )
            self.fingerprint = _hash_weights(self.network_folder)
        self.eval().requires_grad_(False)
        self.register_state_dict_post_hook(_store_fingerprint)
        self.register_load_state_dict_pre_hook(_check_fingerprint)

    @contextmanager
    def loading(self) -> Iterator[Any]:
        """Gives the transformers package, kept quiet. Any failure inside becomes a `UserError`."""
        import transformers  # only here, as it takes seconds

        try:
            with quietly(transformers.logging):
                yield transformers
        except UserError:
            raise
        except Exception as error:  # files, HTTP and unknown architectures have their own kinds
            without = f" Or train without it: {self.role.without}." if self.role.without else ""
            refuse_if_denied(error, self.name, without)
            if is_path(self.name) or Path(self.name).is_dir():
                way_out = (
                    "Name a folder with its config.json and safetensors, as `hf download` writes it"
                )
            else:
                way_out = (
                    "Check its name. Without a network, fetch it elsewhere "
                    f"(hf download {self.name} --local-dir FOLDER), and name that folder"
                )
            raise UserError(
                f"{self.role.purpose} needs the model {self.name}, which cannot be loaded: "
                f"{first_line(error)}. {way_out}: {self.role.setting}.{without}"
            ) from error


class VisionNetwork(FrozenNetwork):
    """A frozen network that takes images, with the normalisation that it was trained with.

    It expects `(images - mean) / std` of images in [0, 1]. The caller applies that.
    """

    def __init__(self, name: str, role: Role, revision: str | None = None) -> None:
        require_backbone_name(name)
        super().__init__(name, role, revision)
        self.network = getattr(self.network, "vision_model", self.network)
        if self.network.main_input_name != "pixel_values":
            raise UserError(
                f"The backbone {name} takes no images. Name a vision model, such as "
                "facebook/dinov2-small or microsoft/resnet-50."
            )
        with self.loading():
            self.mean, self.std = self._normalization()
        self._options = {}
        # transformers declares nowhere else which networks need this for pictures of another size.
        if "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters:
            self._options["interpolate_pos_encoding"] = True

    def forward(self, normalized: Tensor, **options: Any) -> Any:
        return self.network(normalized, **self._options, **options)

    def _normalization(self) -> tuple[Tensor, Tensor]:
        """The mean and the standard deviation, each (3, 1, 1) in float64."""
        config = read_json(self.folder / "preprocessor_config.json") or (
            read_json(self.folder / "processor_config.json") or {}
        ).get("image_processor", {})
        white = 255
        if config.get("do_rescale", True):
            white *= config.get("rescale_factor", 1 / 255)
        statistics = self._statistics(config)
        mean, std = (torch.tensor(x, dtype=torch.float64).expand(3) / white for x in statistics)
        return mean[:, None, None], std[:, None, None]

    def _statistics(self, preprocessor: dict[str, Any]) -> tuple[Any, Any]:
        """The mean and the standard deviation, as the network's files give them."""
        if not preprocessor.get("do_normalize", True):
            return 0, 1
        if preprocessor.get("image_mean") is not None and preprocessor.get("image_std") is not None:
            return preprocessor["image_mean"], preprocessor["image_std"]
        if timm := getattr(self.network.config, "pretrained_cfg", None):
            return timm["mean"], timm["std"]
        if self.network.config.model_type in _IMAGENET_TYPES:
            return _IMAGENET
        raise UserError(
            f"{self.name} does not say how its pictures were normalised. Name a folder that also "
            f"has its preprocessor_config.json, with image_mean and image_std: {self.role.setting}."
        )


def as_rgb(images: Tensor) -> Tensor:
    """The channels that a backbone is shown: the first three, or one that stands for all three."""
    return images[:, :3] if images.shape[1] >= 3 else images.mean(1, keepdim=True)


def require_backbone_name(name: str) -> None:
    """Refuse a name such as inception or vgg here, where the hub would blame the connection."""
    if not (is_path(name) or Path(name).is_dir() or re.fullmatch(r"[\w.-]+/[\w.-]+", name)):
        raise UserError(
            f"The backbone {name} is not offered. The choices are a vision model on the Hugging "
            "Face hub, as OWNER/NAME (facebook/dinov2-small, microsoft/resnet-50); a folder that "
            "holds one; and, for evaluation, your own module, as FILE.py:Class."
        )


def read_json(path: Path) -> Any:
    """The content of one of a model's optional files, or None if it has none."""
    return json.loads(path.read_bytes()) if path.is_file() else None


def _hash_weights(folder: Path) -> str:
    """A hash of the files, as the keys of a state dict change with the version of transformers."""
    digest = hashlib.sha256()
    for path in sorted(folder.glob("model*.safetensors")):
        digest.update(file_hash(path))
    return digest.hexdigest()


def _store_fingerprint(module: Any, state: dict[str, Any], prefix: str, *_: object) -> None:
    for key in [key for key in state if key.startswith(prefix)]:
        del state[key]
    text = f"{module.fingerprint} {module.revision or ''}"
    state[f"{prefix}fingerprint"] = torch.tensor(list(text.encode()), dtype=torch.uint8)


def _check_fingerprint(module: Any, state: dict[str, Any], prefix: str, *_: object) -> None:
    """Refuse a state dict of other weights. One without a fingerprint takes these as they are."""
    stored = state.pop(f"{prefix}fingerprint", None)
    if stored is not None:
        fingerprint, _space, revision = bytes(stored.tolist()).decode().partition(" ")
        if fingerprint != module.fingerprint:
            fetch = ""
            if revision:
                fetch = f" (hf download NAME --revision {revision} --local-dir FOLDER)"
            raise UserError(
                f"{module.name} has other weights than the network that this run began with. "
                f"Name a copy of that one{fetch}: {module.role.setting}. "
                "Or choose a new --out, with train.init=RUN to go on from this run's model."
            )
    state.update(module.network.state_dict(prefix=f"{prefix}network."))


@contextmanager
def quietly(logging: Any) -> Iterator[None]:
    """Silence a Hugging Face library, given its `logging` module."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
