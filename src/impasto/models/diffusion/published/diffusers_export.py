"""Export as a pipeline folder for Hugging Face's diffusers: a UNet2DModel and a scheduler."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from impasto.core.condition import Condition
from impasto.core.errors import ImpastoError, UserError
from impasto.core.extras import require
from impasto.core.notices import notice
from impasto.core.seeds import Noise, forked
from impasto.interop import schedulers
from impasto.models.diffusion.model import Diffusion
from impasto.models.diffusion.published import diffusers_names as theirs
from impasto.models.diffusion.student import Student
from impasto.nn.frozen import quietly
from impasto.nn.processes import Ddpm
from impasto.nn.unet import UNet

_TOLERANCE = 1e-3


def write(model: Diffusion, folder: Path) -> str:
    """Write the pipeline, check it in diffusers, and return the card's section on its use."""
    if obstacles := list(_obstacles(model)):
        raise UserError(
            f"No pipeline of diffusers can express this model: {'; '.join(obstacles)}. Use "
            f"--format impasto. {model.family.guide.export_advice['diffusers']}"
        )
    diffusers = require("diffusers", extra="diffusers", purpose="--format diffusers")
    kind = "DDPM" if model.config.sampling.sampler.startswith("ddpm") else "DDIM"
    pipeline = getattr(diffusers, f"{kind}Pipeline")
    with forked(), quietly(diffusers.utils.logging):
        scheduler = getattr(diffusers, f"{kind}Scheduler")(**_scheduler_settings(model, kind))
        pipeline(unet=_as_unet(model, diffusers), scheduler=scheduler).save_pretrained(folder)
        _check(model, pipeline.from_pretrained(folder, low_cpu_mem_usage=False))
    steps = model.config.sampling.steps
    clipped = ""
    if kind == "DDIM" and model.config.sampling.clip:
        clipped = ", use_clipped_model_output=True"
    return f"""\
`MODEL` is this folder, or its name on the Hugging Face hub.

```python
from diffusers import DiffusionPipeline

pipeline = DiffusionPipeline.from_pretrained("MODEL")
result = pipeline(batch_size=4, num_inference_steps={steps}{clipped}).images
```"""


def _as_unet(model: Diffusion, diffusers: Any) -> Any:
    """The network as a `UNet2DModel`, with its weights."""
    unet = diffusers.UNet2DModel(**_network_settings(model))
    unet.load_state_dict(_weights(model.network, unet.state_dict()))
    return unet


def _obstacles(model: Diffusion) -> Iterator[str]:
    """Every reason for a refusal, so that nobody trains again only to meet the next."""
    if isinstance(model, Student):
        yield "it is a student, whose steps no scheduler takes"
    if model.spec.condition != "none":
        yield f"it needs a {model.spec.condition}, which pipelines of pixels do not pass on"
    if model.tokenizer is not None:
        yield "it works on the latents of our tokenizer"
    if model.guide is not None:
        yield "it has a model.guide"
    if model.config.augmentation:
        yield "its model.augmentation is not 0"
    if type(model.process) is not Ddpm:
        yield f"its model.process is {model.config.process.type}, not ddpm"
    if type(model.network) is not UNet:
        yield "its network is your own class"
        return
    config = model.network.config
    if config.patch != 1:
        yield f"its model.network.patch is {config.patch}, not 1"
    if config.skips != "block":
        yield f"its model.network.skips is {config.skips}, not block"
    if config.attention == "transformer":
        yield "its model.network.attention is transformer, not plain"
    if config.width % 2 or config.widths[0] != config.width:
        yield "its model.network.width is odd, or its first multiplier is not 1"
    if config.heads > 1 and len(_head_widths(config)) > 1:
        yield "its attention heads differ in width from level to level (model.network.head_width)"
    multiple = 2 ** (len(config.multipliers) - 1)
    if model.spec.height % multiple or model.spec.width % multiple:
        yield f"its data.size is no multiple of {multiple}"


def _their_name(names: dict[str, str], ours: str) -> str:
    return next(key for key, name in names.items() if name == ours)


def _head_widths(config: UNet.Config) -> set[int]:
    levels = () if config.attention == "none" else (*config.attention_levels, -1)
    return {config.head_width or config.widths[level] // config.heads for level in levels}


def _network_settings(model: Diffusion) -> dict[str, Any]:
    config, spec = model.network.config, model.spec
    kinds = [
        "Attn" if level in config.attention_levels else "" for level in range(len(config.widths))
    ]
    head_widths = _head_widths(config)
    return {
        "sample_size": spec.height if spec.height == spec.width else (spec.height, spec.width),
        "in_channels": spec.channels,
        "out_channels": spec.channels,
        "block_out_channels": config.widths,
        "layers_per_block": config.blocks,
        "down_block_types": [f"{kind}DownBlock2D" for kind in kinds],
        "up_block_types": [f"{kind}UpBlock2D" for kind in reversed(kinds)],
        "add_attention": config.attention != "none",
        "attention_head_dim": head_widths.pop() if len(head_widths) == 1 else None,  # one head
        "norm_num_groups": config.groups,
        # Unless told, it leaves this norm out of the middle of a network with scale_shift.
        "attn_norm_num_groups": config.groups,
        "norm_eps": config.norm_eps,
        "resnet_time_scale_shift": _their_name(theirs.MODULATIONS, config.modulation),
        "dropout": config.dropout,
        "downsample_padding": config.downsample_padding,
        "flip_sin_to_cos": True,
        "freq_shift": config.frequency_shift,
    }


def _weights(network: UNet, blank: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Our weights under their names. Where our attention has no biases, theirs are zero."""
    ours = network.state_dict()
    names = theirs.layer_names(network.config)
    weights = {}
    for key, tensor in blank.items():
        layer, _, kind = key.rpartition(".")
        weights[key] = ours.get(f"{names[layer]}.{kind}", torch.zeros_like(tensor))
    return weights


def _scheduler_settings(model: Diffusion, kind: str) -> dict[str, Any]:
    process, sampling = model.process, model.config.sampling
    assert isinstance(process, Ddpm)
    settings = {
        "num_train_timesteps": process.timesteps,
        "beta_start": process.betas[0],
        "beta_end": process.betas[1],
        "beta_schedule": _their_name(schedulers.SCHEDULES, process.schedule),
        "prediction_type": _their_name(schedulers.PREDICTIONS, process.prediction),
        "timestep_spacing": process.spacing,
        "clip_sample": sampling.clip,
    }
    if kind == "DDPM":
        is_large = sampling.sampler == "ddpm_large"
        settings["variance_type"] = "fixed_large" if is_large else "fixed_small"
    return settings


@torch.no_grad()
def _check(model: Diffusion, pipeline: Any) -> None:
    """Compare the network and the noise schedule of the pipeline that was read back with ours."""
    process = model.process
    assert isinstance(process, Ddpm)
    noisy = Noise("export", rows=range(2), total=2).normal(*model.shape)
    times = torch.tensor([process.timesteps // 10, process.timesteps - 1])
    ours = model.network(noisy, times, Condition())
    exported = pipeline.unet(noisy, times).sample
    alphas = torch.tensor([level.alpha for level in process.levels_at(range(process.timesteps))])
    difference = torch.maximum(
        (ours - exported).abs().max() / ours.abs().max().clamp(min=1),
        (alphas[:-1] ** 2 - pipeline.scheduler.alphas_cumprod).abs().max(),
    )
    if not difference <= _TOLERANCE:
        raise ImpastoError(
            f"In diffusers, the pipeline differs from the model by {difference:.2g}, so it is not "
            "written. Try another version of diffusers, or --format onnx."
        )
    notice(f"In diffusers, the pipeline agrees with the model to {difference:.1g}.")
