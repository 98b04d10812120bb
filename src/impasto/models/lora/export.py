"""An adapter as the one file that diffusers reads, or under the names that ComfyUI does."""

from pathlib import Path

import torch
from safetensors.torch import save_file

from impasto.core.errors import UserError
from impasto.models.lora.base import library
from impasto.models.lora.model import Lora
from impasto.nn.frozen import quietly, read_json
from impasto.storage.model_paths import is_path

_FOR_DIFFUSERS, _FOR_COMFYUI = "pytorch_lora_weights.safetensors", "lora.safetensors"


def for_diffusers(model: Lora, folder: Path) -> str:
    """Write the adapter, and return the card's section on its use."""
    if not model.base.reads_text:
        return _as_a_pipeline(model, folder)
    _save(model.state_dict(), folder / _FOR_DIFFUSERS)
    assert model.prompts is not None
    revision = f", revision={model.config.revision!r}" * bool(model.config.revision)
    return f"""\
`MODEL` is this folder, or its name on the Hugging Face hub.

```python
from diffusers import DiffusionPipeline

pipeline = DiffusionPipeline.from_pretrained({_base_name(model)!r}{revision})
pipeline.load_lora_weights("MODEL", weight_name="{_FOR_DIFFUSERS}")
result = pipeline({model.prompts.texts(None)[0].replace("`", "'")!r}).images
```"""


def for_comfyui(model: Lora, folder: Path) -> str:
    """The names are those of kohya's scripts, which Forge and InvokeAI read too."""
    if not model.base.reads_text:
        raise UserError("ComfyUI has no DDPM pipelines. Use --format diffusers.")
    weights = {}
    for key, weight in model.state_dict().items():
        layer, _, factor = key.removesuffix(".weight").rpartition(".lora_")
        name = "lora_" + layer.replace(".", "_")
        weights[f"{name}.lora_{'down' if factor == 'A' else 'up'}.weight"] = weight
        weights[f"{name}.alpha"] = torch.tensor(float(model.config.rank))
    _save(weights, folder / _FOR_COMFYUI)
    return (
        f"Copy `{_FOR_COMFYUI}` into ComfyUI's `models/loras`, under a name of your choice. Load "
        "it with a Load LoRA node, on top of the model that it was trained on."
    )


def _as_a_pipeline(model: Lora, folder: Path) -> str:
    """A DDPM pipeline cannot load adapters, so it is written whole, with the adapter merged."""
    diffusers, base = library("diffusers"), model.base
    unet = base.load("unet")
    for name, layer in model.unet.named_modules():
        if hasattr(layer, "lora_A"):
            unet.get_submodule(name).weight += layer.get_delta_weight("default")
    settings = read_json(next(iter(sorted(base.folder.glob("**/scheduler_config.json")))))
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


def _save(weights: dict[str, torch.Tensor], path: Path) -> None:
    save_file({key: weight.contiguous() for key, weight in weights.items()}, path, {"format": "pt"})


def _base_name(model: Lora) -> str:
    name = model.config.base
    return (Path(name).name if is_path(name) else name).replace("`", "'")
