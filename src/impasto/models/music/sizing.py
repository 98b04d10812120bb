"""Default network and training settings of music, for the budget."""

from typing import Any, NamedTuple

from impasto.core.choices import Choices, Overrides, TypeName, setting
from impasto.core.settings import Tree
from impasto.core.specs import Budget, DataSpec
from impasto.data.midi.settings import AUTOMATIC
from impasto.nn.optimizer_defaults import muon
from impasto.nn.scaling import interpolated


class Size(NamedTuple):
    width: int
    blocks: int
    batch_size: int
    lr: float


LADDER = [
    (0.0, Size(32, 3, 8, 1e-2)),  # minutes on a laptop
    (3e13, Size(48, 6, 8, 5e-3)),
    (2e14, Size(64, 8, 16, 3e-3)),  # an hour on a laptop
    (5e15, Size(192, 12, 32, 1.5e-3)),  # minutes on a GPU
    (1e18, Size(384, 16, 64, 6e-4)),  # a day on a GPU
]


class MusicChoices(Choices):
    parts: Any = setting("data.parts", "auto")
    """The switch: none gives one roll for all notes, and any other value a model with parts."""
    network: TypeName = setting("model.network")
    form: Any = setting("model.conditioner.form", "channels")


def defaults(spec: DataSpec, budget: Budget, overrides: Overrides) -> Tree:
    choices = MusicChoices.of(overrides)
    size = interpolated(LADDER, budget, "width", "blocks", "batch_size", "lr")
    # Rolls are sparse, so their notes are decided at less noise than a picture's layout is.
    model: Tree = {"network": _network(size, choices), "process": {"type": "flow", "shift": 0.6}}
    optimizers = {"main": muon(size.lr, is_small=size.width < 128, momentum=0.9)}
    if choices.form == "attention":
        optimizers["encoders"] = _small_network_optimizer()
    if choices.parts not in ("none", None):
        optimizers["performer"] = _small_network_optimizer()
        # Continuing a file, or playing to a melody, is often done with no chords.
        model["conditioner"] = {"dropout": 0.35}
    return {
        "data": dict(AUTOMATIC),
        "train": {"batch_size": size.batch_size, "micro_batch_size": 32},
        "model": model,
        "optimizers": optimizers,
    }


def _network(size: Size, choices: MusicChoices) -> Tree:
    """The mixer, unless the user names the U-Net or a condition that only it can attend to."""
    attends = choices.form in ("attention", "raw")
    if not attends and choices.network != "unet":
        return {"type": "mixer", "width": size.width, "blocks": size.blocks}
    return {
        "type": "unet",
        "width": min(128, size.width),
        "multipliers": [1, 2, 2],
        "heads": 2,
        "attention_levels": [1, 2] if attends else [],
    }


def _small_network_optimizer() -> Tree:
    return {"type": "adam", "lr": 3e-3, "clip_norm": 1.0, "schedule": {"type": "cosine"}}
