"""An adapter as the one file that diffusers reads, or under the names that ComfyUI does."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file

from impasto.core.errors import UserError
from impasto.interop.card import plain
from impasto.interop.schedulers import PREDICTIONS
from impasto.models.lora.model import Lora
from impasto.models.lora.pipeline_files import library
from impasto.models.lora.single_file import SingleFile
from impasto.nn.frozen import quietly

_FOR_DIFFUSERS = "pytorch_lora_weights.safetensors"
_FOR_COMFYUI = "lora.safetensors"
_THEIR_PREDICTIONS = {ours: theirs for theirs, ours in PREDICTIONS.items()}


def for_diffusers(model: Lora, folder: Path) -> str:
    """Write the adapter, and return the card's section on its use."""
    if not model.base.reads_text:
        return _as_a_pipeline(model, folder)
    _save(model, model.state_dict(), folder / _FOR_DIFFUSERS)
    base = _literal(model.config.base)
    is_single_file = isinstance(model.base.files, SingleFile)
    if is_single_file:
        loader = "StableDiffusionXLPipeline" if model.base.is_xl else "StableDiffusionPipeline"
        lines = [f"pipeline = {loader}.from_single_file({base})"]
    else:
        loader = "DiffusionPipeline"
        revision = f", revision={model.config.revision!r}" if model.config.revision else ""
        lines = [f"pipeline = {loader}.from_pretrained({base}{revision})"]
    if model.config.prediction or is_single_file:
        prediction = _THEIR_PREDICTIONS[model.base.process.prediction]
        lines.append(f"pipeline.scheduler.register_to_config(prediction_type={prediction!r})")
    prompt = next(iter(_prompts(model)), "YOUR TEXT")
    lines.append(f'pipeline.load_lora_weights("MODEL", weight_name="{_FOR_DIFFUSERS}")')
    lines.append(f"result = pipeline({_literal(prompt)}).images")
    program = "\n".join(lines)
    return f"""\
`MODEL` is this folder, or its name on the Hugging Face hub.

```python
from diffusers import {loader}

{program}
```"""


def for_comfyui(model: Lora, folder: Path) -> str:
    """Write the adapter under the names of kohya's scripts, which A1111 and Forge read too."""
    if not model.base.reads_text:
        raise UserError("ComfyUI has no DDPM pipelines. Use --format diffusers.")
    weights = {}
    for key, weight in model.state_dict().items():
        layer, _, factor = key.removesuffix(".weight").rpartition(".lora_")
        name = "lora_" + layer.replace(".", "_")
        weights[f"{name}.lora_{'down' if factor == 'A' else 'up'}.weight"] = weight
        weights[f"{name}.alpha"] = torch.tensor(float(model.config.rank))
    _save(model, weights, folder / _FOR_COMFYUI)
    usage = (
        f"Copy `{_FOR_COMFYUI}` into ComfyUI's `models/loras`, under a name of your choice. Load "
        "it with a Load LoRA node, on top of the model that it was trained on."
    )
    if model.config.prompt:
        usage += f" Its trigger is: {plain(model.config.prompt)}"
    return usage


def _as_a_pipeline(model: Lora, folder: Path) -> str:
    """A DDPM pipeline cannot load adapters, so it is written whole, with the adapter merged."""
    diffusers = library("diffusers")
    base = model.base
    unet = base.load("unet")
    for name, layer in model.unet.named_modules():
        if isinstance(layer, library("peft.tuners.lora").LoraLayer):
            unet.get_submodule(name).weight += layer.get_delta_weight("default")
    settings = base.settings("scheduler", "scheduler_config.json")
    settings["prediction_type"] = _THEIR_PREDICTIONS[base.process.prediction]
    with quietly(diffusers.logging):
        scheduler = diffusers.DDIMScheduler.from_config(settings)
        unet.register_to_config(_name_or_path="")
        diffusers.DDIMPipeline(unet=unet, scheduler=scheduler).save_pretrained(folder)
    return """\
`MODEL` is this folder, or its name on the Hugging Face hub. The adapter is merged into its U-Net.

```python
from diffusers import DiffusionPipeline

result = DiffusionPipeline.from_pretrained("MODEL")(batch_size=4).images
```"""


def _save(model: Lora, weights: dict[str, torch.Tensor], path: Path) -> None:
    save_file({key: weight.contiguous() for key, weight in weights.items()}, path, _metadata(model))


def _metadata(model: Lora) -> dict[str, str]:
    """The base and the trigger, under the keys of kohya's scripts, by which A1111 lists a file."""
    base = model.base
    rank = str(model.config.rank)
    is_v = base.process.prediction == "v"
    # Stable Diffusion 2 brought linear projections, and XL kept them.
    is_v2 = not base.is_xl and bool(base.settings("unet").get("use_linear_projection"))
    version = "sd_v2" if is_v2 else "sd_v1"
    if base.is_xl:
        version = "sdxl_base_v1-0"
    elif is_v:
        version += "_v"
    metadata = {
        "format": "pt",
        "ss_base_model_version": version,
        "ss_v2": str(is_v2),
        "ss_v_parameterization": str(is_v),
        "ss_sd_model_name": model.config.base,
        "ss_network_module": "networks.lora",
        "ss_network_dim": rank,
        "ss_network_alpha": rank,
        "ss_resolution": str((model.spec.width, model.spec.height)),
    }
    prompts = _prompts(model)
    if prompts:
        metadata["ss_tag_frequency"] = json.dumps({"pictures": dict.fromkeys(prompts, 1)})
    if len(prompts) == 1:
        metadata["modelspec.trigger_phrase"] = prompts[0]
    return metadata


def _prompts(model: Lora) -> list[str]:
    """The one prompt that it was trained with, or those of its captions that go along."""
    assert model.prompts is not None
    return model.prompts.texts(None)


def _literal(text: str) -> str:
    """A string in Python, which cannot end the card's block of code."""
    return repr(text.replace("`", "'"))
