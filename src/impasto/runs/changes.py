"""Settings that are given again on a resume: which may change, and which would spoil the run."""

import json
from fnmatch import fnmatchcase

from impasto.core.errors import UserError
from impasto.core.settings import Tree, flatten, lookup, nest
from impasto.runs.config import RunConfig, layered, parse_config, recipe_class
from impasto.runs.sizing import with_micro_batch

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


def changed_config(stored: RunConfig, given: Tree) -> tuple[RunConfig, list[str]]:
    """The stored configuration with `given` on top, and a description of each difference."""
    old, kind = stored.tree(), stored.kind
    # For these, auto means what it came to at the first start.
    decided = ("condition", "train.compile", *(f"data.{key}" for key in kind.automatic))
    kept = {key: lookup(old, key) for key in decided if lookup(given, key) == "auto"}
    tree = layered(old, given, nest({k: v for k, v in kept.items() if v is not None}))
    if lookup(tree, "train.micro_batch_size", 0) is None:
        tree["train"]["micro_batch_size"] = stored.shared.train.micro_batch_size
    # The batch is the run's own by now, so a new micro-batch must divide it.
    sizes = layered({"train": {"batch_size": stored.shared.train.batch_size}}, given)
    before = dict(flatten(old))
    if (tree := with_micro_batch(tree, sizes)) == old:
        return stored, []
    config = parse_config(stored.recipe, tree, before)
    after = dict(flatten(config.tree()))

    differences = {
        key: f"{key}: {_shown(before.get(key))} -> {_shown(after.get(key))}"
        for key in {**before, **after}
        if before.get(key) != after.get(key)
    }
    adjustable = [*_ADJUSTABLE, *recipe_class(stored.recipe).adjustable]
    adjustable += [f"data.{key}" for key in kind.adjustable]
    refused = [
        text
        for key, text in differences.items()
        if key in _FIXED or not any(fnmatchcase(f"{key}.", f"{rule}.*") for rule in adjustable)
    ]
    if refused:
        raise UserError(
            "These settings cannot change once a run has begun:\n  "
            + "\n  ".join(refused)
            + "\nLeave them as they were to resume. To train with them, choose a new --out."
        )
    return config, list(differences.values())


def _shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
