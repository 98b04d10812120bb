"""A whole Stable Diffusion in one .safetensors file, as A1111 and ComfyUI keep it.

Such a file has no settings. They are those of a pipeline that lies beside it; or else those of the
published model with the same layers, which diffusers names.
"""

from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from impasto.core.errors import UserError, listed
from impasto.interop.importing.state_dicts import Mismatch
from impasto.models.lora.pipeline_files import fetch_settings, fingerprint_of, library
from impasto.nn.frozen import quietly, read_json

_PREFIXES = {
    "U-Net": ("model.diffusion_model.input_blocks.",),
    "autoencoder": ("first_stage_model.",),
    "text encoder": ("cond_stage_model.", "conditioner.embedders."),
}
_PREDICTIONS = {"v": "v", "epsilon": "eps"}
_SIZE_OF_SD2_WITH_EPS = 512, 512


class SingleFile:
    """Reads the file's header at once, and each network when it is asked for."""

    def __init__(self, path: Path, prediction: str | None) -> None:
        """`prediction` is what the user says that its U-Net predicts."""
        if path.suffix != ".safetensors":
            raise Mismatch("it is no .safetensors file, and other formats could run code")
        self._path = path
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            names = file.keys()
            outline = {n: torch.empty(file.get_slice(n).get_shape(), device="meta") for n in names}
        for network, prefixes in _PREFIXES.items():
            if not any(name.startswith(prefixes) for name in outline):
                raise Mismatch(f"it holds no {network} of Stable Diffusion 1, 2 or XL")
        if "ztsnr" in outline:
            raise Mismatch("it was trained on a noise schedule with zero terminal SNR")
        stated = _PREDICTIONS.get(metadata.get("modelspec.prediction_type", ""))
        self.prediction = prediction or ("v" if "v_pred" in outline else stated)
        """None if the settings know."""
        self.size: tuple[int, int] | None = None
        """Of its pictures, if that is not the size in the settings."""
        self.settings = path.parent
        if not (self.settings / "model_index.json").is_file():
            self.settings = self._published_settings(outline)

    def fingerprint(self) -> str:
        return fingerprint_of([self._path])

    def choose(self, fingerprint: str, *, may_fetch: bool) -> bool:
        """Whether its weights have this fingerprint. It has no others to choose from."""
        return fingerprint == self.fingerprint()

    def check(self) -> None:
        """Its networks were found when it was opened."""

    def load(self, part: str, cls: Any, dtype: torch.dtype) -> Any:
        diffusers = library("diffusers")
        index = read_json(self.settings / "model_index.json")
        is_xl = "text_encoder_2" in index
        kind = diffusers.StableDiffusionXLPipeline if is_xl else diffusers.StableDiffusionPipeline
        # Left out, as the settings could name any package for them.
        others = {name: None for name, entry in index.items() if isinstance(entry, list)}
        del others[part]
        if index[part] != [cls.__module__.partition(".")[0], cls.__name__]:
            raise Mismatch(f"its {part} is a {'.'.join(index[part])}")
        with quietly(diffusers.logging):
            pipeline = kind.from_single_file(
                str(self._path), config=str(self.settings), torch_dtype=dtype, **others
            )
        network = getattr(pipeline, part)
        missing = [name for name, weight in network.named_parameters() if weight.is_meta]
        if missing:
            raise Mismatch(f"its {part} lacks {listed(missing, 2)}")
        return network

    def _published_settings(self, outline: dict[str, torch.Tensor]) -> Path:
        """Fetch the settings of the published model that has these layers."""
        layouts = library("diffusers.loaders.single_file_utils")
        kind = layouts.infer_diffusers_model_type(outline)
        if kind not in ("v1", "v2", "xl_base"):
            raise Mismatch(f"it is of the kind that diffusers calls {kind}")
        # A1111 keeps a .yaml beside a file whose prediction is not the usual one.
        if self.prediction is None and (kind == "v2" or self._path.with_suffix(".yaml").exists()):
            raise UserError(
                f"{self._path} does not say what its U-Net predicts. Add model.prediction=v (as "
                "for Stable Diffusion 2 at 768 pixels) or model.prediction=eps (as at 512)."
            )
        if kind == "v2" and self.prediction == "eps":
            self.size = _SIZE_OF_SD2_WITH_EPS
        repository = layouts.fetch_diffusers_config(outline)["pretrained_model_name_or_path"]
        try:
            return fetch_settings(repository, None)
        except (OSError, UserError) as error:
            raise UserError(
                f"{self._path} holds only weights, and their settings cannot be fetched from "
                f"{repository} on the Hugging Face hub. Put those of a pipeline of its kind beside "
                "it: hf download NAME --include '*.json' --include '*.txt' --local-dir FOLDER"
            ) from error
