"""Importer for the text-to-image BigGAN-deep of dougsouza/efficient-t2i."""

from collections.abc import Mapping
from typing import Any

import torch

from impasto.core.condition import ConditionSpec
from impasto.core.errors import UserError
from impasto.core.settings import Tree, validate
from impasto.core.specs import DataSpec, TextSpec
from impasto.interop.importing.checkpoint import Checkpoint, Converted
from impasto.interop.importing.files import require_same_run
from impasto.interop.importing.formats import TRAINING_ONLY, Format
from impasto.interop.importing.state_dicts import KeyMap, StateDict
from impasto.models.gan.noise_priors import NoisePrior
from impasto.models.gan.published.biggan import DeepDiscriminator

_FILES = ("netG_avg_epoch_*.pth", "netG_epoch_*.pth")

_SIDE, _BLOCKS = 256, 12
_ATTENTION = {"theta": "query", "phi": "key", "g": "value", "o": "out", "gamma": "gate"}
_NORM = {"bn": "norms", "gammas_projection": "scales", "betas_projection": "shifts"}
_REPEATED = r"^main\."  # each block is stored twice
_REFUSED = {r"emb_proj\.": TRAINING_ONLY}


def _recognises(checkpoint: Checkpoint) -> bool:
    return checkpoint.weights.has(r"block\d+\.bn\d\.gammas_projection\.")


def _convert(checkpoint: Checkpoint) -> Converted:
    weights = checkpoint.weights
    flags = checkpoint.settings("config.yaml")
    noise = weights.size("block1.weight_orig", 1)
    width = weights.size("bn.weight")
    sentence = weights.size("block2.bn1.gammas_projection.weight_orig", 1) - noise
    require_same_run(flags, {"ngf": width, "z_dim": noise})
    checkpoint.notes.append(
        "It knows text only by its dataset's sentence vectors. Sample with --vectors FILE.npy."
    )
    # They put the sentence before the noise, and we put it after.
    weights.change(r"_projection\.weight_(orig|v)$", lambda tensor: tensor.roll(noise, -1))
    norm = "batch" if "bn.running_mean" in weights else "instance"
    config = {
        "network": {"type": "biggan_deep", "width": width, "norm": norm},
        "noise_width": noise,
        **_noise_settings(checkpoint, flags),
        "conditioner": {"width": "raw"},
    }
    text = validate(TextSpec, {"width": sentence})
    spec = DataSpec(channels=weights.size("block14.bias"), height=_SIDE, width=_SIDE, text=text)
    epoch = checkpoint.counter("it")
    converted = Converted(
        "gan/efficient-t2i", "gan", config, spec, [_generator(weights)], epoch=epoch
    )
    with checkpoint.optional("The discriminator"):
        if file := checkpoint.sibling("^netG(_avg)?_", "netD_"):
            loss = str(flags.get("loss", "hingegan"))
            _add_discriminator(converted, file.weights, sentence, loss)
    return converted


def _noise_settings(checkpoint: Checkpoint, flags: Mapping[str, Any]) -> Tree:
    """The noise that it was trained on. The weights do not tell, and any other draws badly."""
    prior = checkpoint.option("noise", NoisePrior, flags.get("prior"))
    if prior is None:
        raise UserError(
            f"{checkpoint.path.name} does not say which noise it was trained on. Put its run's "
            "config.yaml beside it, or pass --noise with that run's --prior: normal, "
            "censored_normal, uniform or bernoulli. Add --unit-noise if it had --normalize_prior."
        )
    is_unit = checkpoint.option("unit_noise", bool, bool(flags.get("normalize_prior")))
    return {"noise": prior, "unit_noise": is_unit and prior != "bernoulli"}


def _blocks(ours: str, *, first: int, attention: int) -> dict[str, str]:
    """Map their blocks, numbered from 2, and the attention after so many of them, to ours."""
    names = {f"non_local.{k}": f"{ours}.{first + attention}.{v}" for k, v in _ATTENTION.items()}
    for number in range(_BLOCKS):
        theirs = f"block{number + 2}"
        place = first + number if number < attention else first + number + 1
        block = f"{ours}.{place}"
        names[f"{theirs}.conv_sc"] = f"{block}.widen"
        for n in range(4):
            names[f"{theirs}.conv{n + 1}"] = f"{block}.convs.{n}"
            names |= {f"{theirs}.bn{n + 1}.{k}": f"{block}.{v}.{n}" for k, v in _NORM.items()}
    return names


def _generator(weights: StateDict) -> KeyMap:
    names = {"block1": "stem", "bn": "norm", "block14": "out"}
    names |= _blocks("blocks", first=0, attention=8)
    return KeyMap(weights, names, _REPEATED, into="network")


def _add_discriminator(converted: Converted, weights: StateDict, sentence: int, loss: str) -> None:
    names = {"block1": "body.0", "emb_proj": "projection", "linear_out": "out"}
    names |= _blocks("body", first=1, attention=4)
    sizes = {"width": weights.size("block1.bias")}
    config = validate(DeepDiscriminator.Config, sizes)
    condition = ConditionSpec(vector=sentence)
    with torch.device("meta"):
        network = DeepDiscriminator(config, shape=converted.spec.shape, condition=condition)
    converted.add_helper("discriminator", network, KeyMap(weights, names, _REPEATED))
    # Their penalties were never applied, so these two losses trained as their plain forms.
    converted.settings |= {
        "discriminator": {"type": "biggan_deep", **sizes},
        "loss": {"r1sgan": "sgan", "wgangp": "wgan"}.get(loss, loss),
    }


FORMAT = Format("efficient-t2i", _FILES, _recognises, _convert, _REFUSED)
