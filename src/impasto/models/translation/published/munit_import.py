"""Importer for MUNIT (NVlabs/MUNIT): a file of two autoencoders, and one of discriminators."""

from collections.abc import Mapping
from typing import Any

from impasto.data.pairs.spec import Domains, PairSpec
from impasto.interop.importing.checkpoint import Checkpoint, Converted
from impasto.interop.importing.files import require_same_run, stored_size
from impasto.interop.importing.formats import TRAINING_ONLY, Format
from impasto.interop.importing.state_dicts import KeyMap, Mismatch, StateDict
from impasto.models.translation.published.discriminators import add_discriminator

_FILES = ("gen_*.pt", "checkpoints/gen_*.pt")

_PADDINGS = {"reflect": "reflect", "zero": "zeros"}
_LOSSES = {"lsgan": "lsgan", "nsgan": "sgan"}
# Biases before an instance norm, and the statistics that an adaptive norm stores and never reads.
_IGNORED = r"^(enc_content|dec\.model\.0)\..*\.bias$|\.running_(mean|var)$"


def _recognises(checkpoint: Checkpoint) -> bool:
    return StateDict.of(checkpoint.content.get("a")).has(r"enc_content\.")


def _convert(checkpoint: Checkpoint) -> Converted:
    a, b = checkpoint.part("a"), checkpoint.part("b")
    settings = checkpoint.settings("config.yaml", above=1)
    if "gen" not in settings:
        raise Mismatch(
            "its padding and its activation are only in the YAML file that it was trained with, "
            "such as configs/edges2shoes_folder.yaml. Copy that beside it, as config.yaml"
        )
    section = _section(settings, "gen", activ="relu")
    halvings = a.count("enc_content.model.#.conv.") - 1
    network = {
        "type": "munit",
        "width": a.size("enc_content.model.0.conv.weight"),
        "halvings": halvings,
        "blocks": a.count("dec.model.0.model.#."),
        "padding": section["padding"],
        "style_halvings": a.count("enc_style.model.#.conv.") - 1,
        "mlp_width": a.size("mlp.model.0.fc.weight"),
    }
    sizes = {"dim": network["width"], "n_res": network["blocks"], "n_downsample": halvings}
    require_same_run(section, sizes)
    rows, columns = (stored_size(settings, f"crop_image_{side}") for side in ("height", "width"))
    crop, margin = None, 0
    if rows and columns:
        crop = rows, columns
        margin = max(0, (stored_size(settings, "new_size") or 0) - min(crop))
    height, width = checkpoint.size(crop, usual=256)
    channels = [weights.size("enc_content.model.0.conv.weight", 1) for weights in (a, b)]
    domains = Domains(channels_b=channels[1], paired=False, margin=margin)
    converted = Converted(
        "munit/paper",
        "style_translator",
        {"network": network, "style_width": a.size("mlp.model.0.fc.weight", 1)},
        PairSpec(channels=channels[0], height=height, width=width, domains=domains),
        [KeyMap(checkpoint.part(d), _names(network), _IGNORED, into=d) for d in "ab"],
        step=checkpoint.number_in_name(r"^gen_(\d+)$"),
    )
    with checkpoint.optional("The discriminators"):
        file = checkpoint.sibling("^gen_", "dis_")
        if file is not None:
            _add_discriminators(converted, file, _section(settings, "dis", activ="lrelu"))
    return converted


def _section(settings: dict[str, Any], key: str, *, activ: str) -> dict[str, Any]:
    """A section of config.yaml, checked: padding and activation leave no trace in the tensors."""
    section = dict(settings[key]) if isinstance(settings.get(key), Mapping) else {}
    for name, known in {"activ": [activ], "pad_type": list(_PADDINGS), "norm": ["none"]}.items():
        if section.setdefault(name, known[0]) not in known:
            raise Mismatch(f"it has {name}: {section[name]}, and we have only {' or '.join(known)}")
    return section | {"padding": _PADDINGS[section["pad_type"]]}


def _names(network: dict[str, Any]) -> dict[str, str]:
    """The names of their autoencoder's layers, each with ours."""
    halvings = network["halvings"]
    style_layers = network["style_halvings"] + 1
    levels = range(halvings + 1)
    names = {
        f"enc_style.model.{style_layers + 1}": "style.out",
        f"dec.model.{2 * halvings + 1}.conv": "decoder.finish.layer",
        **{f"enc_style.model.{n}.conv": f"style.body.{2 * n}" for n in range(style_layers)},
        **{f"enc_content.model.{n}.conv": f"content.encoder.convs.{n}" for n in levels},
        **{f"mlp.model.{n}.fc": f"decoder.mlp.{2 * n}" for n in range(3)},
    }
    stacks = {f"enc_content.model.{halvings + 1}": "content.encoder", "dec.model.0": "decoder"}
    for theirs, ours in stacks.items():
        for block in range(network["blocks"]):
            for n, layer in enumerate(("first", "second")):
                names[f"{theirs}.model.{block}.model.{n}.conv"] = f"{ours}.blocks.{block}.{layer}"
    for level in range(halvings):
        theirs, norm = f"dec.model.{2 * level + 2}", f"decoder.up.{4 * level + 2}"
        names[f"{theirs}.conv"] = f"decoder.up.{4 * level + 1}"
        names |= {f"{theirs}.norm.gamma": f"{norm}.scale", f"{theirs}.norm.beta": f"{norm}.shift"}
    return names


def _add_discriminators(converted: Converted, file: Checkpoint, section: dict[str, Any]) -> None:
    for domain in "ab":
        weights = file.part(domain)
        names: dict[str, str] = {}
        scales, layers = weights.count("cnns.#."), weights.count("cnns.0.#.conv.")
        for scale in range(scales):
            names |= {f"cnns.{scale}.{n}.conv": f"scales.{scale}.{2 * n}" for n in range(layers)}
            names[f"cnns.{scale}.{layers}"] = f"scales.{scale}.{2 * layers}"
        settings = {
            "type": "multiscale",
            "width": weights.size("cnns.0.0.conv.weight"),
            "layers": layers,
            "scales": scales,
            "padding": section["padding"],
        }
        add_discriminator(converted, domain, KeyMap(weights, names), settings)
    converted.settings["loss"] = _LOSSES.get(str(section.get("gan_type")), "lsgan")


FORMAT = Format("MUNIT", _FILES, _recognises, _convert, {r"cnns\.0\.": TRAINING_ONLY})
