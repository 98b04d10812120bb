"""Importer for the autoencoders of vvvm23/vqvae-2."""

import re
from typing import Literal

from impasto.core.errors import UserError
from impasto.core.specs import DataSpec
from impasto.interop.importing.checkpoint import Checkpoint, Converted
from impasto.interop.importing.formats import Format
from impasto.interop.importing.state_dicts import KeyMap, Mismatch, StateDict

_FILES = ("*-state-dict-*.pt", "checkpoints/*-state-dict-*.pt")

# The task is in the file's name. It decides the images' side, and the range of their values.
_TASKS = {
    "cifar10": (32, "signed"),
    "mnist": (28, "unit"),
    "kmnist": (28, "unit"),
    "ffhq128": (128, "signed"),
    "ffhq256": (256, "signed"),
    "ffhq1024": (1024, "signed"),
    "ffhq1024-large": (1024, "signed"),
}
_REFUSED = {
    r"(background|horizontal|vertical)\b|/pixelsnail-": (
        "a PixelSNAIL prior. Those of vvvm23's VQ-VAE-2 cannot be used: its one-hot encoding turns "
        "on every code of a map at every position, so they have seen the future, and no layout. "
        "Import the autoencoder, and then: impasto train prior DATA --out RUN tokenizer=MODEL"
    ),
    r"quantize_[tb]\.embed": "rosinality's VQ-VAE-2, which is another network than vvvm23's.",
}


def _recognises(checkpoint: Checkpoint) -> bool:
    return checkpoint.weights.has(r"codebooks\.\d+\.embed")


def _convert(checkpoint: Checkpoint) -> Converted:
    weights = checkpoint.weights
    levels = range(weights.count("encoders.#."))
    octaves = [weights.count(f"encoders.{level}.layers.#.0.") for level in levels]
    if not octaves or not all(octaves):
        raise Mismatch("it lacks an encoder that halves its grid")
    stack = f"encoders.0.layers.{octaves[0] + 2}.stack"
    blocks = weights.count(f"{stack}.#.")
    channels = weights.size("encoders.0.layers.0.0.weight", 1)
    network = {
        "type": "rezero",
        "width": weights.size(f"encoders.0.layers.{octaves[0]}.weight"),
        "residual_width": weights.size(f"{stack}.0.layers.0.weight") if blocks else 1,
        "blocks": blocks,
        "narrow_decoder": True,
    }
    code_width, codes = (weights.size("codebooks.0.embed", axis) for axis in (0, 1))
    task = re.sub(r"-state-dict-\d+$", "", checkpoint.path.stem)
    side, pixels = _TASKS.get(task, (None, None))
    pixels = checkpoint.option("pixels", Literal["signed", "unit"], pixels)
    if not pixels:
        raise UserError(
            f"{checkpoint.path.name} does not say in which range its pixels were. Pass --pixels "
            "signed for [-1, 1], as in the project's colour tasks, or --pixels unit for [0, 1], "
            "as in its grey ones."
        )
    config = {
        "network": network,
        "rates": [2**halvings for halvings in octaves],
        "quantizer": {"type": "ema", "codes": codes, "width": code_width},
        "pixels": pixels,
    }
    height, width = checkpoint.size((side, side) if side else None, usual=256)
    spec = DataSpec(channels=channels, height=height, width=width)
    epoch = checkpoint.number_in_name(r"-state-dict-(\d+)$")
    key_map = _key_map(weights, octaves, blocks)
    preset = f"vqvae/{task if task in _TASKS else 'ffhq256'}"
    return Converted(preset, "vqvae", config, spec, [key_map], epoch=epoch)


def _key_map(weights: StateDict, octaves: list[int], blocks: int) -> KeyMap:
    names: dict[str, str] = {}
    top = len(octaves) - 1
    for level, strides in enumerate(octaves):
        encoder = [*_strides(0, strides), strides, strides + 1, *_stack(strides + 2, blocks)]
        decoder = [0, *_stack(1, blocks), *_strides(2, strides), strides + 2, strides + 3]
        for half, layers in {f"encoders.{level}": encoder, f"decoders.{level}": decoder}.items():
            for index, layer in enumerate(layers):  # we hold them in one flat sequence
                theirs, ours = f"{half}.layers.{layer}", f"{half}.{index}"
                names |= {theirs: ours}
                names |= {f"{theirs}.alpha": f"{ours}.gate", f"{theirs}.layers": f"{ours}.branch"}
        names |= {
            f"codebooks.{level}.conv_in": f"projections.{level}",
            f"codebooks.{level}.embed": f"quantizers.{level}.vectors",
            f"codebooks.{level}.cluster_size": f"quantizers.{level}.counts",
        }
        for chain in range(top - level):
            stage = top - chain - level - 1
            names[f"upscalers.{chain}.stages.{stage}"] = f"upscalers.{level}.{chain}"
    weights.change(r"\.embed$", lambda embed: embed.t())
    # Their moving sum of vectors is the codes times the counts.
    return KeyMap(weights, names, ignored=r"\.embed_avg$")


def _strides(first: int, count: int) -> list[str]:
    """The layers of `count` strided stages, each a convolution, a norm and a ReLU."""
    return [f"{first + stride}.{part}" for stride in range(count) for part in range(3)]


def _stack(place: int, blocks: int) -> list[str]:
    return [f"{place}.stack.{block}" for block in range(blocks)]


FORMAT = Format("vvvm23's VQ-VAE-2", _FILES, _recognises, _convert, _REFUSED)
