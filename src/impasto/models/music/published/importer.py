"""Importer for Polyffusion (aik2mlj/polyffusion) and FGG (huajianduzhuo-code/FGG-music-code).

They share a trainer and a U-Net. Polyffusion's has cross-attention, and FGG's more input channels.
"""

from collections.abc import Mapping
from itertools import count
from typing import Any

import torch
from pydantic import PositiveInt

from impasto.core.errors import UserError
from impasto.core.settings import Tree
from impasto.data.midi.spec import MidiSpec, RollSpec
from impasto.interop.importing.checkpoint import Checkpoint, Converted
from impasto.interop.importing.files import require_same_run, stored_size
from impasto.interop.importing.formats import Format
from impasto.interop.importing.state_dicts import KeyMap, Mismatch, StateDict

_FILES = tuple(
    f"{folder}{name}"
    for name in ("weights_best.pt", "weights.pt", "last.ckpt", "weights-*.pt")
    for folder in ("chkpts/", "")
)

_OUTER = {"time_embed": "time", "input_blocks.0.0": "stem", "out.0": "out_norm", "out.2": "out"}
_BLOCK = {
    "in_layers.0": "norm1",
    "in_layers.2": "conv1",
    "emb_layers.1": "steer",
    "out_layers.0": "norm2",
    "out_layers.3": "out",
    "skip_connection": "shortcut",
}
_INNER = {
    "norm1": "self_norm",
    "norm2": "cross_norm",
    "norm3": "mlp_norm",
    "ff.net.0.proj": "expand",
    "ff.net.2": "contract",
    **{
        f"attn{number}.to_{theirs}": f"{kind}_attention.{ours}"
        for number, kind in ((1, "self"), (2, "cross"))
        for theirs, ours in {"q": "query", "k": "key", "v": "value", "out.0": "out"}.items()
    },
}
_TRANSFORMER = {"norm": "norm", "proj_in": "project", "proj_out": "out"}
_TRANSFORMER |= {f"transformer_blocks.0.{theirs}": ours for theirs, ours in _INNER.items()}
_ENCODERS = {
    "chord_enc.gru": "chords.gru",
    "chord_enc.linear_mu": "chords.out",
    "txt_enc.cnn": "texture.blur",
    "txt_enc.fc1": "texture.mix.0",
    "txt_enc.fc2": "texture.mix.1",
    "txt_enc.gru": "texture.sequence.gru",
    "txt_enc.linear_mu": "texture.sequence.out",
}
_CONTEXT = "middle_block.1.transformer_blocks.0.attn2.to_k.weight"
_FGG_HEADS = 4
"""FGG writes no params file: its source fixes this number."""
_FGG_SAMPLING = {
    "times": [999, 845, 730, 587, 443, 310, 193, 116, 53, 13],
    "steps": 10,
    "guidance": 7.5,
    "rescale": 0.7,
}
_REFUSED = {r"(model\.)?ddpm\.eps_model\.": "Polyffusion's ddpm baseline, which has another U-Net."}


def _recognises(checkpoint: Checkpoint) -> bool:
    return checkpoint.weights.has(r"(model\.)?ldm\.eps_model\.")


def _convert(checkpoint: Checkpoint) -> Converted:
    weights = checkpoint.weights.under("model.") or checkpoint.weights  # Lightning adds that
    unet = weights.under("ldm.eps_model.")
    params = checkpoint.settings("params.yaml", "params.json", above=1)
    network = _network(checkpoint, unet, params)
    process = _process(weights)
    require_same_run(params, {"n_steps": process["timesteps"]})
    is_fgg = _CONTEXT not in unet
    key_maps = []
    sampling: Tree = {"sampler": "ddim", "steps": min(50, process["timesteps"])}
    if is_fgg:
        conditions = ["chords", "rhythm"]
        if unet.size("input_blocks.0.0.weight", 1) == 6:
            conditions.append("melody")
        conditioner: Tree = {"form": "fgg", "dropout": 0.5}
        height = width = 64
        if process["timesteps"] == 1000:
            sampling |= _FGG_SAMPLING
    else:
        height, width = (stored_size(params, key) or 128 for key in ("img_h", "img_w"))
        conditions, conditioner = _condition(weights, unet, params, (height, width))
        # We take the mean of a code, as they do, so its variance and its decoder play no part.
        ignored = r"^ldm\.|^chord_dec\.|\.linear_var\." if conditions else ""
        key_maps.append(KeyMap(weights, _ENCODERS, ignored, into="conditioner.encoders"))
    attends = conditions and not is_fgg
    ignored = "$^" if attends else r"transformer_blocks\.0\.(norm2|attn2)\."
    names = _names(len(network["multipliers"]), network["blocks"])
    key_maps.append(KeyMap(unet, names, ignored, into="denoiser.network"))
    config = {"network": network, "process": process, "output": "plain"}
    lowest = 33 if is_fgg else 0
    roll = RollSpec.model_validate({"metre": "4/4", "lowest": lowest, "given": conditions})
    # Their encoders are frozen, and the U-Net relies on their codes.
    encoders = {"lr": 1e-7} if conditioner.get("form") == "attention" else None
    return Converted(
        "music/fgg" if is_fgg else "music/polyffusion",
        "music",
        config | {"conditioner": conditioner, "sampling": sampling},
        MidiSpec(channels=2, height=height, width=width, roll=roll),
        key_maps,
        step=checkpoint.counter("step", "global_step"),
        epoch=checkpoint.counter("epoch"),
        optimizers={"encoders": encoders},
    )


def _heads(checkpoint: Checkpoint, unet: StateDict, params: Mapping[str, Any]) -> int:
    """The number of attention heads, which the weights do not tell."""
    if heads := stored_size(params, "n_heads") or checkpoint.option("heads", PositiveInt):
        return int(heads)
    if _CONTEXT not in unet:
        return _FGG_HEADS
    raise UserError(
        "This checkpoint of Polyffusion comes with no params.yaml or params.json, which would have "
        "its number of attention heads. Give --heads; the published models have 4."
    )


def _network(checkpoint: Checkpoint, unet: StateDict, params: Mapping[str, Any]) -> Tree:
    width = unet.size("input_blocks.0.0.weight")
    halvings = unet.numbers("input_blocks.#.0.op.")
    firsts = [1, *(index + 1 for index in halvings)]
    multipliers = [unet.size(f"input_blocks.{n}.0.in_layers.2.weight") // width for n in firsts]
    blocks = unet.count("input_blocks.#.0.in_layers.") // len(firsts)
    sizes = {"channels": width, "n_res_blocks": blocks, "channel_multipliers": multipliers}
    require_same_run(params, sizes)
    attending = unet.numbers("input_blocks.#.1.")
    return {
        "type": "unet",
        "width": width,
        "multipliers": multipliers,
        "blocks": blocks,
        "skips": "block",
        "attention": "transformer",
        "attention_levels": [level for level, first in enumerate(firsts) if first in attending],
        "heads": _heads(checkpoint, unet, params),
        "groups": 32,
        "modulation": "add",
        "zero_init": False,
    }


def _names(levels: int, blocks: int) -> dict[str, str]:
    """Our name for each layer of their U-Net."""
    names = dict(_OUTER)

    def add_stage(theirs: str, index: int, ours: str) -> None:
        names.update({f"{theirs}.{index}.{k}": f"{ours}.block.{v}" for k, v in _BLOCK.items()})
        for part, layer in _TRANSFORMER.items():
            names[f"{theirs}.{index + 1}.{part}"] = f"{ours}.attention.{layer}"

    add_stage("middle_block", 0, "middle.0")
    add_stage("middle_block", 2, "middle.1")
    place = count()
    for index in range(levels * (blocks + 1)):
        add_stage(f"input_blocks.{index + 1}", 0, f"down.{index}")
        names[f"input_blocks.{index + 1}.0.op"] = f"down.{index}.conv"
        add_stage(f"output_blocks.{index}", 0, f"up.{next(place)}")
        if index % (blocks + 1) == blocks:  # it doubles the grid, after its transformer if any
            ours = f"up.{next(place)}.conv"
            names |= {f"output_blocks.{index}.{n}.conv": ours for n in (1, 2)}
    return names


def _process(weights: StateDict) -> Tree:
    steps, betas = weights.size("ldm.beta"), weights["ldm.beta"].double().flatten()
    first, last = (float(f"{beta:.6g}") for beta in (betas[0], betas[-1]))
    roots = torch.linspace(abs(first) ** 0.5, abs(last) ** 0.5, len(betas), dtype=torch.float64)
    if not torch.allclose(betas, roots**2, rtol=1e-2):
        raise Mismatch("its ldm.beta does not grow linearly in its square root")
    process = {"type": "ddpm", "schedule": "scaled_linear", "prediction": "eps"}
    return process | {"timesteps": steps, "betas": [first, last]}


def _condition(
    weights: StateDict, unet: StateDict, params: Mapping[str, Any], shape: tuple[int, int]
) -> tuple[list[str], Tree]:
    """What a Polyffusion model is given, and the settings of its conditioner."""
    if params.get("cond_mode") == "uncond":
        _fold_in_no_condition(unet)
        return [], {}
    if weights.has(r"pnotree_enc\."):
        raise Mismatch("it is conditioned on PianoTree codes, for which we have no encoder")
    dropout = 0.0 if params.get("cond_mode") == "cond" else 0.2
    settings: Tree = {"form": "attention", "dropout": dropout}
    for name, theirs in {"chords": "chord_enc", "texture": "txt_enc"}.items():
        if weights.has(rf"{theirs}\."):
            width = weights.size(f"{theirs}.gru.weight_hh_l0", 1)
            code_width = weights.size(f"{theirs}.linear_mu.bias")
            settings[name] = {"width": width, "code_width": code_width}
    if "texture" in settings:
        settings["texture"]["polydis"] = [weights.size(f"txt_enc.fc{n}.weight") for n in (1, 2)]
    if encoded := [str(name) for name in ("chords", "texture") if name in settings]:
        return encoded, settings
    raw = {36 * shape[0] // 4: "chords", shape[1]: "texture"}
    context = unet.size(_CONTEXT, 1)
    if context not in raw:
        raise Mismatch(f"it attends to codes of width {context}, but holds no encoder for them")
    return [raw[context]], settings | {"form": "raw"}


def _fold_in_no_condition(unet: StateDict) -> None:
    """Fold cross-attention to the constant -1 into the bias of the layer before it."""
    for name in [name for name in unet if name.endswith("attn2.to_v.weight")]:
        block = name.removesuffix("attn2.to_v.weight")
        values, out = unet[name], unet.under(f"{block}attn2.to_out.0.")
        unet.change(
            f"^{block}attn1.to_out.0.bias",
            lambda bias, out=out, values=values: bias + out["bias"] - out["weight"] @ values.sum(1),  # type: ignore[misc]
        )


FORMAT = Format("Polyffusion or FGG", _FILES, _recognises, _convert, _REFUSED)
