"""Default network and training settings of music, for the budget."""

from typing import NamedTuple

from impasto.core.settings import Tree, lookup, merge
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


def defaults(spec: DataSpec, budget: Budget, given: Tree) -> Tree:
    size = interpolated(LADDER, budget, "width", "blocks", "batch_size", "lr")
    form = lookup(given, "model.conditioner.form")
    attends = form in ("attention", "raw")
    network: Tree = {"type": "mixer", "width": size.width, "blocks": size.blocks}
    if attends or "unet" in (lookup(given, "model.network"), lookup(given, "model.network.type")):
        width = min(128, size.width)
        network = {"type": "unet", "width": width, "multipliers": [1, 2, 2], "heads": 2}
        network["attention_levels"] = [1, 2] if attends else []
    main = muon(size.lr, is_small=size.width < 128, momentum=0.9)
    encoders = {"type": "adam", "lr": 3e-3, "clip_norm": 1.0, "schedule": {"type": "cosine"}}
    tree: Tree = {
        "train": {"batch_size": size.batch_size, "micro_batch_size": 32},
        # Rolls are sparse, so their notes are decided at less noise than a picture's layout is.
        "model": {"network": network, "process": {"type": "flow", "shift": 0.6}},
        "optimizers": {"main": main} | ({"encoders": encoders} if form == "attention" else {}),
    }
    if not _has_parts(given):
        return tree
    performer = {"type": "adam", "lr": 3e-3, "clip_norm": 1.0, "schedule": {"type": "cosine"}}
    # Continuing a file, or playing to a melody, is often done with no chords.
    model = {"conditioner": {"dropout": 0.35}}
    return merge(tree, {"data": AUTOMATIC, "model": model, "optimizers": {"performer": performer}})


def _has_parts(given: Tree) -> bool:
    """Unless told: yes, but for the published models' settings, which are for one roll."""
    if (parts := lookup(given, "data.parts", "")) != "":
        return parts not in ("none", None)
    is_usual = lookup(given, "model.conditioner.form", "channels") == "channels"
    is_usual &= lookup(given, "model.output", "notes") == "notes"
    return is_usual and "melody" not in str(lookup(given, "condition")).lower()
