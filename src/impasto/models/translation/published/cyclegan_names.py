"""Key maps for the networks of CycleGAN, pix2pix and CUT: ResNet, U-Net and PatchGAN."""

import re
from typing import NamedTuple

import torch

from impasto.core.settings import Tree
from impasto.interop.importing.state_dicts import KeyMap, Mismatch, StateDict

# Old versions of PyTorch kept running statistics in an instance norm, which the project drops.
_STATISTICS = r"\.running_(mean|var)$|\.num_batches_tracked$"


class Generator(NamedTuple):
    network: Tree
    channels: tuple[int, int]
    """Of its input and of its output."""
    key_map: KeyMap


def generator(weights: StateDict, into: str) -> Generator:
    return _unet(weights, into) if weights.has(r"model\.model\.") else _resnet(weights, into)


def _norm(weights: StateDict, first: str) -> str:
    """The kind of norm. Batch norm has weights; instance norm brings a bias to each convolution."""
    if any(name.endswith(".weight") and tensor.ndim == 1 for name, tensor in weights.items()):
        return "batch"
    return "instance" if f"{first}.bias" in weights else "none"


def _ignored(norm: str, biased: list[str]) -> str:
    """The tensors to drop. An instance norm cancels a bias, so only those of `biased` stay."""
    kept = "|".join(re.escape(f"{layer}.bias") for layer in biased)
    return rf"\.filt$|{_STATISTICS}|^(?!{kept}).*\.bias$" if norm == "instance" else r"\.filt$"


def _convolutions(weights: StateDict) -> list[int]:
    return [n for n in weights.numbers("model.#.weight") if weights[f"model.{n}.weight"].ndim == 4]


def _resnet(weights: StateDict, into: str) -> Generator:
    blocks = weights.numbers("model.#.conv_block.")
    outer = _convolutions(weights)
    down = [n for n in outer if n < min(blocks, default=0)]
    up = outer[len(outer) // 2 :]
    if not down or len(down) != len(up):
        raise Mismatch("it does not have as many layers after its residual blocks as before them")
    blurs = {n < blocks[0] for n in weights.numbers("model.#.filt")}
    if len(blurs) == 1:
        raise Mismatch("it is anti-aliased on one side only (--no_antialias or --no_antialias_up)")
    norm = _norm(weights, "model.1")
    # Dropout moves a block's second convolution from place 5 to place 6.
    sixth = weights.get(f"model.{blocks[0]}.conv_block.6.weight")
    has_dropout = sixth is not None and sixth.ndim == 4
    second = 6 if has_dropout else 5

    names = {f"model.{up[-1]}": "finish.layer"}
    for level, n in enumerate(down):
        names[f"model.{n}"] = f"encoder.convs.{level}"
        names[f"model.{n + 1}"] = f"encoder.afters.{level}.0"
    for number, n in enumerate(blocks):
        layers = {1: "first", 2: "norm", second: "second", second + 1: "last_norm"}
        for index, ours in layers.items():
            names[f"model.{n}.conv_block.{index}"] = f"encoder.blocks.{number}.{ours}"
    for level, n in enumerate(up[:-1]):
        place = 4 * level + 1 if blurs else 3 * level
        names |= {f"model.{n}": f"decoder.{place}", f"model.{n + 1}": f"decoder.{place + 1}"}
    network = {
        "type": "resnet",
        "width": weights.size("model.1.weight"),
        "halvings": len(down) - 1,
        "blocks": len(blocks),
        "antialias": bool(blurs),
        "dropout": 0.5 if has_dropout else 0.0,
        "norm": norm,
    }
    channels = weights.size("model.1.weight", 1), weights.size(f"model.{up[-1]}.weight")
    key_map = KeyMap(weights, names, _ignored(norm, [f"model.{up[-1]}"]), into=into)
    return Generator(network, channels, key_map)


def _unet(weights: StateDict, into: str) -> Generator:
    """Their U-Net is nested: each level holds the next one inside it."""
    inner = ["model.model.1.model"]
    while weights.has(re.escape(f"{inner[-1]}.3.model.")):
        inner.append(f"{inner[-1]}.3.model")
    first, last = "model.model.0", "model.model.3"
    depth = len(inner)
    norm = _norm(weights, first)
    names = {first: "down.0.0", last: "finish.layer"}
    for level, block in enumerate(inner, 1):
        up = 3 if level == depth else 5
        names |= {f"{block}.1": f"down.{level}.0", f"{block}.2": f"down.{level}.1"}
        names |= {f"{block}.{up + part}": f"up.{depth - level}.{part}" for part in (0, 1)}
    if norm == "none":  # where theirs have no bias, and ours have
        for layer in (layer for layer in names if f"{layer}.weight" in weights):
            axis = 0 if names[layer].startswith("down") else 1
            weights.setdefault(f"{layer}.bias", torch.zeros(weights.size(f"{layer}.weight", axis)))
    halving = [first, *(f"{block}.1" for block in inner)]
    network = {
        "type": "unet",
        "widths": [weights.size(f"{layer}.weight") for layer in halving],
        "norm": norm,
        "bias": norm == "instance",
        "dropout": 0.5,  # it leaves no trace in the file, and is on unless switched off
    }
    channels = weights.size(f"{first}.weight", 1), weights.size(f"{last}.weight", 1)
    key_map = KeyMap(weights, names, _ignored(norm, [first, f"{inner[-1]}.1", last]), into=into)
    return Generator(network, channels, key_map)


def patch_discriminator(weights: StateDict) -> tuple[Tree, KeyMap]:
    layers = _convolutions(weights)
    if len(layers) < 3:
        raise Mismatch("it is no PatchGAN")
    norm = _norm(weights, f"model.{layers[1]}")
    if norm == "none":
        raise Mismatch("it has neither batch norm nor instance norm")
    settings = {
        "type": "patch",
        "width": weights.size("model.0.weight"),
        "layers": len(layers) - 2,
        "norm": norm,
        "antialias": weights.has(r".*\.filt"),
    }
    ignored = _ignored(norm, ["model.0", f"model.{layers[-1]}"])
    return settings, KeyMap(weights, {"model": "body"}, ignored)
