"""Importer for CycleGAN and pix2pix (junyanz/pytorch-CycleGAN-and-pix2pix), and for CUT.

They share their code. Each network is a file of its own, and the others are found by name.
"""

import re
from typing import NamedTuple, Self

import torch

from impasto.data.pairs.spec import Domains, PairSpec
from impasto.interop.importing.checkpoint import Checkpoint, Converted
from impasto.interop.importing.files import stored_size
from impasto.interop.importing.formats import TRAINING_ONLY, Format
from impasto.interop.importing.state_dicts import KeyMap, Mismatch
from impasto.models.translation.networks.blocks import contrast_head
from impasto.models.translation.published import cyclegan_names
from impasto.models.translation.published.cyclegan_names import Generator, generator
from impasto.models.translation.published.discriminators import add_discriminator

_FILES = tuple(f"{when}_net_{net}.pth" for when in ("latest", "*") for net in ("G_A", "G", "G_B"))

_ROLE = r"(?<=net_)G(_[AB])?(?=\.\w+$)"
_LOSSES = {"lsgan": "lsgan", "vanilla": "sgan"}
_REFUSED = {
    r"model\.0\.weight|mlp_0\.0\.": TRAINING_ONLY,
    r"generator_\w+$": "a trainer's file whose networks are its user's own, and unknown to us.",
}


class _Flags(NamedTuple):
    """The flags with which a network was trained, as far as train_opt.txt has them."""

    model: str | None
    gan_mode: str | None
    batch_size: int
    crop_size: int | None
    load_size: int | None
    resizes: bool
    is_b_to_a: bool

    @classmethod
    def beside(cls, checkpoint: Checkpoint) -> Self:
        flags = checkpoint.settings("train_opt.txt")
        return cls(
            model=flags.get("model"),
            gan_mode=flags.get("gan_mode"),
            batch_size=stored_size(flags, "batch_size") or 1,
            crop_size=stored_size(flags, "crop_size"),
            load_size=stored_size(flags, "load_size"),
            resizes="resize" in flags.get("preprocess", "resize"),
            is_b_to_a=flags.get("direction") == "BtoA",
        )


def _recognises(checkpoint: Checkpoint) -> bool:
    return checkpoint.weights.has(r"model\.(\d+\.conv_block|model\.\d+\.model)\.")


def _convert(checkpoint: Checkpoint) -> Converted:
    flags = _Flags.beside(checkpoint)
    match = re.search(_ROLE, checkpoint.path.name)
    role = match[0] if match else "G"
    other = None
    if role != "G":
        other = checkpoint.sibling(_ROLE, "G_B" if role == "G_A" else "G_A")
    if other is None:
        converted = _one_way(checkpoint, role, flags)
    else:
        converted = _both_ways(checkpoint, other, role, flags)
    converted.epoch = checkpoint.number_in_name(r"^(\d+)_net_")
    images = checkpoint.number_in_name(r"^iter_(\d+)_net_")
    if images is not None:
        converted.step = images // flags.batch_size
    # Their D_A judges what G_A draws, which is B.
    roles = {"b": "D_A", "a": "D_B"} if other else {"b": role.replace("G", "D")}
    for domain, name in roles.items():
        with checkpoint.optional(f"The discriminator {name}"):
            _add_discriminator(converted, checkpoint.sibling(_ROLE, name), domain, flags)
    with checkpoint.optional("The network F"):
        _add_heads(converted, checkpoint.sibling(_ROLE, "F"))
    return converted


def _both_ways(checkpoint: Checkpoint, other: Checkpoint, role: str, flags: _Flags) -> Converted:
    first, second = (checkpoint, other) if role == "G_A" else (other, checkpoint)
    forward, back = generator(first.weights, "a_to_b"), generator(second.weights, "b_to_a")
    if (forward.network, forward.channels) != (back.network, back.channels[::-1]):
        raise Mismatch(f"{first.path.name} and {second.path.name} are not of one size")
    checkpoint.notes.append(
        f"{first.path.name} translates from A to B, and {second.path.name} with --reverse."
    )
    spec = _spec(checkpoint, forward, flags, paired=False, swapped=False)
    config, key_maps = {"network": forward.network}, [forward.key_map, back.key_map]
    return Converted("cyclegan/paper", "two_way_translator", config, spec, key_maps)


def _one_way(checkpoint: Checkpoint, role: str, flags: _Flags) -> Converted:
    forward = generator(checkpoint.weights, "a_to_b")
    network = forward.network
    if role != "G":
        is_paired = False
        way = "A to B" if role == "G_A" else "B to A"
        checkpoint.notes.append(f"The other generator is not beside it, so it only goes {way}.")
    elif flags.model is not None:
        is_paired = flags.model == "pix2pix"
    else:
        is_paired = network["type"] == "unet" or network["norm"] == "batch"
    if network["norm"] == "batch" or network["dropout"]:
        checkpoint.notes.append("It translates as the project's test.py does with --eval.")
    spec = _spec(checkpoint, forward, flags, paired=is_paired, swapped=role == "G_B")
    preset = "pix2pix/paper" if is_paired or network["type"] == "unet" else "cut/paper"
    return Converted(preset, "translator", {"network": network}, spec, [forward.key_map])


def _spec(
    checkpoint: Checkpoint, forward: Generator, flags: _Flags, *, paired: bool, swapped: bool
) -> PairSpec:
    side = flags.crop_size
    network = forward.network
    usual = 2 ** len(network["widths"]) if network["type"] == "unet" else 256
    height, width = checkpoint.size((side, side) if side else None, usual=usual)
    margin = 0
    if flags.resizes and flags.load_size and side:
        margin = max(0, flags.load_size - side)
    domains = Domains(
        channels_b=forward.channels[1],
        paired=paired,
        in_pairs=paired,
        swapped=swapped != flags.is_b_to_a,
        margin=margin,
        fit="stretch" if flags.resizes else "crop",
    )
    return PairSpec(channels=forward.channels[0], height=height, width=width, domains=domains)


def _add_discriminator(
    converted: Converted, file: Checkpoint | None, domain: str, flags: _Flags
) -> None:
    if file is None:
        return
    spec = converted.spec
    settings, key_map = cyclegan_names.patch_discriminator(file.weights)
    condition_channels = spec.channels if spec.domains.paired else 0
    add_discriminator(converted, domain, key_map, settings, condition_channels)
    gan_mode = flags.gan_mode or ("vanilla" if spec.domains.paired else "lsgan")
    if gan_mode in _LOSSES:
        converted.settings["loss"] = _LOSSES[gan_mode]


def _add_heads(converted: Converted, file: Checkpoint | None) -> None:
    """Carry CUT's projection heads, which make the vectors that it contrasts."""
    if file is None:
        return
    for number in file.weights.numbers("mlp_#."):
        weights = file.weights.under(f"mlp_{number}.")
        width, inputs = (weights.size("0.weight", axis) for axis in (0, 1))
        with torch.device("meta"):
            head = contrast_head(inputs, width)
        converted.add_helper(f"helpers.head_{number}", head, KeyMap(weights, {"0": "0", "2": "2"}))
        converted.settings["contrast"] = {"width": width}


FORMAT = Format("CycleGAN, pix2pix or CUT", _FILES, _recognises, _convert, _REFUSED)
