"""Importer for the pipelines of Hugging Face's diffusers that draw pixels with a UNet2DModel."""

import re
from pathlib import Path
from typing import Any

import torch

from impasto.core.errors import UserError, first_line, listed
from impasto.core.settings import Tree, validate
from impasto.core.specs import DataSpec
from impasto.data.pixels.settings import Size
from impasto.interop import schedulers
from impasto.interop.importing.checkpoint import Checkpoint, Converted
from impasto.interop.importing.files import read_sidecar, stored_size
from impasto.interop.importing.formats import Format
from impasto.interop.importing.state_dicts import KeyMap, Mismatch, StateDict
from impasto.models.diffusion.published import diffusers_names as theirs
from impasto.nn.unet import UNet
from impasto.storage.hub import refuse_if_denied

_FILES = tuple(
    f"{folder}diffusion_pytorch_model{ending}"
    for ending in (".safetensors", ".bin", ".fp16.safetensors", ".fp16.bin")
    for folder in ("unet/", "")
)

# Settings of which our network has only one value, which is diffusers' default.
_FIXED = {
    "center_input_sample": False,
    "time_embedding_type": "positional",
    "mid_block_type": "UNetMidBlock2D",
    "mid_block_scale_factor": 1,
    "downsample_type": "conv",
    "upsample_type": "conv",
    "act_fn": "silu",
    "class_embed_type": None,
}
_OLD_NAMES = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}
_STEPS = {"ddim": 50, "dpm_solver": 20}


def _recognises(checkpoint: Checkpoint) -> bool:
    return checkpoint.weights.has(r"down_blocks\.") and "conv_in.weight" in checkpoint.weights


def _convert(checkpoint: Checkpoint) -> Converted:
    settings = checkpoint.settings("config.json")
    if not settings:
        raise Mismatch("there is no config.json beside it, which says how its layers are used")
    _require_pixel_pipeline(checkpoint.settings("model_index.json", above=1))
    schedulers.require(settings, _FIXED | {"_class_name": "UNet2DModel"})
    weights = StateDict(
        (re.sub(r"\b(query|key|value|proj_attn)\b", lambda old: _OLD_NAMES[old[0]], name), tensor)
        for name, tensor in checkpoint.weights.items()
    )
    network = _network(weights, settings)
    if not settings.get("flip_sin_to_cos", True):
        weights.change("linear_1.weight", lambda weight: weight.roll(weight.shape[1] // 2, 1))
    channels = weights.size("conv_in.weight", 1)
    if weights.size("conv_out.weight") == 2 * channels:
        weights.change(r"^conv_out\.", lambda tensor: tensor[:channels])
        checkpoint.notes.append("Its learned variances are not carried; our samplers use none.")
    if channels not in (1, 3, 4):
        raise Mismatch(f"it draws {channels} channels, where a picture has 1, 3 or 4")

    config = {"network": {"type": "unet", **network}, **_noise(checkpoint)}
    layers = theirs.layer_names(validate(UNet.Config, network))
    names = {key: f"network.{ours}" for key, ours in layers.items()}
    if classes := _classes(weights, names):
        width = weights.size("class_embedding.weight", 1)
        config["conditioner"] = {"width": width, "dropout": 0, "guidance": 1}
    size = checkpoint.option("size", Size, _sample_size(settings))
    if not size:
        raise UserError(
            f"The config.json of {checkpoint.path} has no sample_size. Give the size that it was "
            "trained at: --size 32."
        )
    height, width = size
    spec = DataSpec(channels=channels, height=height, width=width, classes=classes)
    return Converted("diffusion/ddpm-cifar10", "diffusion", config, spec, [KeyMap(weights, names)])


def _require_pixel_pipeline(index: dict[str, Any]) -> None:
    parts = [key for key, value in index.items() if isinstance(value, list) and any(value)]
    if others := [part for part in parts if part not in ("unet", "scheduler")]:
        raise Mismatch(
            f"it is a {index.get('_class_name')} with a {listed(others)}, and only pipelines of "
            "a unet and a scheduler are supported"
        )


def _network(weights: StateDict, settings: dict[str, Any]) -> Tree:
    for key in ("down_block_types", "up_block_types"):
        kinds = settings.get(key) or []
        for kind in kinds if isinstance(kinds, list) else [kinds]:
            if not re.fullmatch("(Attn)?(Down|Up)Block2D", str(kind)):
                raise Mismatch(f"it has a {kind}, and only (Attn)Down/UpBlock2D are supported")
    levels = range(weights.count("down_blocks.#."))
    width = weights.size("conv_in.weight")
    widths = [weights.size(f"down_blocks.{level}.resnets.0.conv1.weight") for level in levels]
    attending = weights.numbers("down_blocks.#.attentions.")
    if attending != sorted(levels[-1] - n for n in weights.numbers("up_blocks.#.attentions.")):
        raise Mismatch("it attends on other levels on its way up than on its way down")
    groups = stored_size(settings, "norm_num_groups") or 32
    attends = weights.has(r".*\.attentions\.")
    schedulers.require(settings, {"block_out_channels": widths})
    if settings.get("attn_norm_num_groups") is not None:
        schedulers.require(settings, {"attn_norm_num_groups": groups})
    return {
        "width": width,
        "multipliers": [each // width if each % width == 0 else each / width for each in widths],
        "blocks": weights.count("down_blocks.0.resnets.#."),
        "skips": "block",
        "attention": "plain" if attends else "none",
        "attention_levels": attending,
        "attention_bias": attends,
        "heads": 1,
        "head_width": settings.get("attention_head_dim", 8) if attends else None,
        "groups": groups,
        "modulation": schedulers.one_of(settings, "resnet_time_scale_shift", theirs.MODULATIONS),
        "dropout": settings.get("dropout", 0.0),
        "zero_init": False,
        "norm_eps": settings.get("norm_eps", 1e-5),
        "downsample_padding": settings.get("downsample_padding", 1),
        "frequency_shift": settings.get("freq_shift", 0),
    }


def _classes(weights: StateDict, names: dict[str, str]) -> tuple[str, ...]:
    """The class names. The class embedding is added to `weights` and `names` on the way."""
    name = "class_embedding.weight"
    if name not in weights:
        return ()
    count, width = weights.size(name), weights.size(name, 1)
    weights.change(name, lambda rows: torch.cat([rows, rows.new_zeros(1, width)]))  # "no class"
    # Their class vector joins the time's as it is, so our layer between the two is an identity.
    weights |= {"identity.weight": torch.eye(width), "identity.bias": torch.zeros(width)}
    names |= {"class_embedding": "conditioner.embedding", "identity": "network.vector"}
    return tuple(map(str, range(count)))


def _sample_size(settings: dict[str, Any]) -> tuple[int, int] | None:
    size = settings.get("sample_size")
    sides = size if isinstance(size, list) and len(size) == 2 else (size, size)
    height, width = (stored_size({"sample_size": side}, "sample_size") for side in sides)
    return (height, width) if height and width else None


def _noise(checkpoint: Checkpoint) -> Tree:
    """Our `process` and `sampling` sections, from the scheduler's settings."""
    names = "scheduler/scheduler_config.json", "scheduler_config.json"
    settings = checkpoint.settings(*names, above=1)
    if not settings:
        raise UserError(
            f"{checkpoint.path} comes with no scheduler_config.json, which says what noise it was "
            "trained on. Put that beside it: scheduler.save_pretrained(FOLDER)."
        )
    process = {"type": "ddpm", **schedulers.process_of(settings), "spacing": "trailing"}
    kind = str(settings.get("_class_name", "DDPMScheduler"))
    is_ours = kind in ("DDPMScheduler", "DDIMScheduler")
    if is_ours and settings.get("timestep_spacing", "leading") == "leading":
        process["spacing"] = "leading"
    sampler = "ddim" if kind == "DDIMScheduler" else "dpm_solver"
    sampling = {
        "sampler": sampler,
        "steps": min(_STEPS[sampler], process["timesteps"]),
        "clip": bool(settings.get("clip_sample", is_ours)),
    }
    checkpoint.notes += _sampling_notes(kind, settings, process["timesteps"])
    return {"process": process, "sampling": sampling}


def _sampling_notes(kind: str, settings: dict[str, Any], levels: int) -> list[str]:
    notes = []
    if kind == "DDPMScheduler":
        sampler = "ddpm_large" if "large" in str(settings.get("variance_type")) else "ddpm"
        notes.append(f"To sample as its pipeline does, give --sampler {sampler} --steps {levels}.")
    elif kind != "DDIMScheduler":
        notes.append(f"DPM-Solver++ takes the place of its {kind}.")
    usual = {"thresholding": False, "clip_sample_range": 1, "steps_offset": 0}
    usual |= {"set_alpha_to_one": True}
    others = [f"{k}={settings[k]}" for k, value in usual.items() if settings.get(k, value) != value]
    if settings.get("timestep_spacing") == "linspace":
        others.append("timestep_spacing=linspace")
    if others:
        notes.append(f"Its scheduler's {listed(others)} is not carried.")
    return notes


def _fetch(name: str, revision: str | None) -> Path:
    """Download a pipeline's settings and then, if those suit, one copy of its weights."""
    import huggingface_hub as hub  # only here, as it takes a while

    def download(pattern: str) -> Path:
        try:
            return Path(hub.snapshot_download(name, revision=revision, allow_patterns=pattern))
        except Exception as error:  # files, HTTP and names each have their own kinds
            refuse_if_denied(error, name)
            raise UserError(
                f"{name} is no file or folder, and cannot be fetched from the Hugging Face hub: "
                f"{first_line(error)}. Check the name; or fetch it elsewhere (hf download {name} "
                "--local-dir FOLDER), and import that folder."
            ) from error

    folder = download("*.json")
    if (folder / "model_index.json").is_file():
        _require_pixel_pipeline(read_sidecar(folder / "model_index.json"))
    for file in _FILES:
        if (folder / file).with_name("config.json").is_file() and (download(file) / file).is_file():
            return folder / file
    raise Mismatch("it holds no config.json with a diffusion_pytorch_model beside it")


FORMAT = Format("diffusers' UNet2DModel", _FILES, _recognises, _convert, fetch=_fetch)
