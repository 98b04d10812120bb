"""Importer for U-GAT-IT (znxlwm/UGATIT-pytorch): two generators and four discriminators."""

import math

from impasto.data.pairs.spec import Domains, PairSpec
from impasto.interop.importing.checkpoint import Checkpoint, Converted
from impasto.interop.importing.formats import Format
from impasto.interop.importing.state_dicts import KeyMap, Mismatch, StateDict
from impasto.models.translation.published.discriminators import add_discriminator

_FILES = ("*_params_*.pt", "model/*_params_*.pt")

_ATTENTION = {
    "gap_fc": "attention.of_mean",
    "gmp_fc": "attention.of_max",
    "conv1x1": "attention.fuse",
}
_STYLED_BLOCK = {"conv1": "first", "norm1": "norms.0", "conv2": "second", "norm2": "norms.1"}
_NORM = {"rho": "blend.rho", "gamma": "scale", "beta": "shift"}
_DISCRIMINATORS = {"disLA": "a", "disLB": "b", "disGA": "global_a", "disGB": "global_b"}


def _recognises(checkpoint: Checkpoint) -> bool:
    return "genA2B" in checkpoint.content or "genB2A" in checkpoint.content


def _convert(checkpoint: Checkpoint) -> Converted:
    forward, back = checkpoint.part("genA2B"), checkpoint.part("genB2A")
    halvings = forward.count("DownBlock.#.weight") - 1
    positions = forward.size("FC.0.weight", 1) // forward.size("FC.0.weight")
    network = {
        "type": "ugatit",
        "width": forward.size("DownBlock.1.weight"),
        "halvings": halvings,
        "blocks": forward.count("UpBlock1_#."),
        "light": positions == 1,
    }
    # The full form reads every position of its grid, so its size can be told.
    side = math.isqrt(positions) * 2**halvings if positions > 1 else None
    height, width = checkpoint.size((side, side) if side else None, usual=256)
    if side and (height // 2**halvings) * (width // 2**halvings) != positions:
        raise Mismatch(f"it is tied to one size, which is not {height}x{width} (see --size)")
    channels = [weights.size("DownBlock.1.weight", 1) for weights in (forward, back)]
    domains = Domains(channels_b=channels[1], paired=False, fit="stretch")
    converted = Converted(
        "ugatit/light",
        "two_way_translator",
        {"network": network},
        PairSpec(channels=channels[0], height=height, width=width, domains=domains),
        [_generator(forward, "a_to_b"), _generator(back, "b_to_a")],
        step=checkpoint.number_in_name(r"_params_(\d+)$"),
    )
    for key, name in _DISCRIMINATORS.items():
        if key in checkpoint.content:
            with checkpoint.optional(f"The discriminator {key}"):
                _add_discriminator(converted, checkpoint.part(key), name)
    return converted


def _generator(weights: StateDict, into: str) -> KeyMap:
    names = _ATTENTION | {"FC": "style", "gamma": "scale", "beta": "shift"}
    for level, n in enumerate(weights.numbers("DownBlock.#.weight")):
        names[f"DownBlock.{n}"] = f"encoder.convs.{level}"
    for block, n in enumerate(weights.numbers("DownBlock.#.conv_block.")):
        names[f"DownBlock.{n}.conv_block.1"] = f"encoder.blocks.{block}.first"
        names[f"DownBlock.{n}.conv_block.5"] = f"encoder.blocks.{block}.second"
        for theirs, ours in _STYLED_BLOCK.items():
            names[f"UpBlock1_{block + 1}.{theirs}"] = f"blocks.{block}.{ours}"
    levels = weights.count("DownBlock.#.weight") - 1
    for level in range(levels):
        names[f"UpBlock2.{5 * level + 2}"] = f"decoder.{4 * level + 1}"
        for theirs, ours in _NORM.items():
            names[f"UpBlock2.{5 * level + 3}.{theirs}"] = f"decoder.{4 * level + 2}.{ours}"
    return KeyMap(weights, names | {f"UpBlock2.{5 * levels + 1}": "finish.layer"}, into=into)


def _add_discriminator(converted: Converted, weights: StateDict, name: str) -> None:
    layers = weights.numbers("model.#.")
    names = {f"model.{n}": f"body.{2 * layer}" for layer, n in enumerate(layers)}
    width = weights.size("model.1.weight_orig")
    settings = {"type": "attention", "width": width, "layers": len(layers) - 1}
    key_map = KeyMap(weights, names | _ATTENTION | {"conv": "out"})
    add_discriminator(converted, name, key_map, settings | {"padding": "reflect"})


FORMAT = Format("U-GAT-IT", _FILES, _recognises, _convert)
