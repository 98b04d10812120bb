"""Settings that are given again on a resume: which may change, and which would spoil the run."""

import json
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from impasto.core.errors import UserError
from impasto.core.settings import Tree, flatten, lookup, nest
from impasto.planning.batches import with_micro_batch
from impasto.planning.config import RunConfig, layered, parse_config, recipe_class

_ADJUSTABLE = (
    *("train", "ema", "log", "validation", "preview", "checkpoint"),
    "evaluation",
    "tokenizer",  # only its path: `tokenizers.check_on_resume` compares the weights
    *("text.encoder", "text.revision"),  # likewise: the kind of data compares the vectors
    "text.interpolation",
    *(
        f"optimizers.*.{key}"
        for key in ("lr", "schedule", "clip_norm", "betas", "momentum", "eps", "weight_decay")
    ),
)
_FIXED = ("train.seed", "train.init")


# These say how long a run is, where it finds things, and how it uses the machine or is watched.
_LEAVE_THE_MODEL_ALONE = (
    *("train.steps", "train.epochs", "train.minutes"),
    *("tokenizer", "base", "text.encoder", "text.revision", "critic.backbone", "data.cache"),
    *("train.device", "train.precision", "train.compile", "train.recompute", "train.shard"),
    *("train.micro_batch_size", "train.workers", "train.deterministic", "train.detect_anomaly"),
    *("train.max_skipped", "log", "validation", "preview", "checkpoint"),
)


class Change(NamedTuple):
    """One setting that a resume gives another value."""

    key: str
    old: Any
    new: Any

    def __str__(self) -> str:
        return f"{self.key}: {_shown(self.old)} -> {_shown(self.new)}"


def shaping_the_model(changes: Iterable[Change]) -> list[Change]:
    """Select the changes after which the run gives another model than it would have."""
    return [change for change in changes if not _is_under(change.key, _LEAVE_THE_MODEL_ALONE)]


def changed_config(stored: RunConfig, overrides: Tree) -> tuple[RunConfig, list[Change]]:
    """The stored configuration with `overrides` on top, and each difference from it."""
    old, kind = stored.tree(), stored.kind
    # For these, auto means what it came to at the first start.
    decided = ("condition", "train.compile", *(f"data.{key}" for key in kind.automatic))
    kept = {key: lookup(old, key) for key in decided if lookup(overrides, key) == "auto"}
    tree = layered(old, overrides, nest({k: v for k, v in kept.items() if v is not None}))
    if lookup(tree, "train.micro_batch_size", 0) is None:
        tree["train"]["micro_batch_size"] = stored.shared.train.micro_batch_size
    # The batch is the run's own by now, so a new micro-batch must divide it.
    sizes = layered({"train": {"batch_size": stored.shared.train.batch_size}}, overrides)
    before = dict(flatten(old))
    if (tree := with_micro_batch(tree, sizes)) == old:
        return stored, []
    config = parse_config(stored.recipe, tree, before)
    after = dict(flatten(config.tree()))

    changes = [
        Change(key, before.get(key), after.get(key))
        for key in {**before, **after}
        if before.get(key) != after.get(key)
    ]
    adjustable = [*_ADJUSTABLE, *recipe_class(stored.recipe).adjustable]
    adjustable += [f"data.{key}" for key in kind.adjustable]
    refused = [c for c in changes if c.key in _FIXED or not _is_under(c.key, adjustable)]
    if refused:
        raise UserError(
            f"These settings cannot change once a run has begun:{in_lines(refused)}\n"
            "Leave them as they were to resume. To train with them, choose a new --out."
        )
    return config, changes


def in_lines(changes: Iterable[Change]) -> str:
    return "".join(f"\n  {change}" for change in changes)


def _is_under(key: str, sections: Sequence[str]) -> bool:
    return any(fnmatchcase(f"{key}.", f"{section}.*") for section in sections)


def _shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
