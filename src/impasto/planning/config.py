"""A run's configuration: the recipe's defaults, then a preset or file, then the overrides."""

import inspect
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import create_model

from impasto.core import catalog
from impasto.core.errors import UserError, suggestion
from impasto.core.recipe import Recipe
from impasto.core.settings import Settings, Tree, default, flatten, lookup, merge, nest, validate
from impasto.data.kind import DataKind, kind_read_by
from impasto.engine.settings import LENGTHS, TrainerSettings
from impasto.evaluation.settings import EvaluationSettings
from impasto.migrations.run_settings import upgraded_settings
from impasto.planning.yaml_settings import plain, read_yaml
from impasto.storage import trust

DEFAULT_LENGTH = {"train": {"minutes": 10}}


class SharedSettings(TrainerSettings):
    data: Any
    """Its class depends on what the recipe reads."""
    evaluation: EvaluationSettings = default({})


@cache
def _shared_settings(data: Any) -> type[SharedSettings]:
    return create_model("SharedSettings", __base__=SharedSettings, data=(data, {}))


@dataclass(frozen=True)
class RunConfig:
    """The validated settings of a run."""

    recipe: str
    shared: SharedSettings
    """The sections that every recipe has."""
    of_recipe: Settings
    """The recipe's own `Config`."""

    @property
    def kind(self) -> type[DataKind]:
        return kind_read_by(recipe_class(self.recipe))

    def __reduce__(self) -> tuple[Any, ...]:
        """Send it as a tree, since another process may have yet to import the classes it names."""
        return parse_config, (self.recipe, self.tree())

    def tree(self) -> Tree:
        shared = self.shared.model_dump(mode="json")
        first = {section: shared.pop(section) for section in ("data", "train")}
        return {**first, **self.of_recipe.model_dump(mode="json"), **shared}


def recipe_class(name: str) -> type[Recipe]:
    cls: type[Recipe] = catalog.find("recipe", name)
    if not issubclass(cls, Recipe):
        raise UserError(f"{name} is no recipe. Derive it from impasto.Recipe.")
    return cls


def parse_config(
    recipe: str, tree: Mapping[str, Any], keys: Iterable[str] | None = None
) -> RunConfig:
    """Validate a whole tree. `keys` are suggested for a mistyped one, and read only then."""
    cls = recipe_class(recipe)
    of_recipe = {key: value for key, value in tree.items() if key in cls.Config.model_fields}
    shared = {key: value for key, value in tree.items() if key not in of_recipe}
    keys = (key for key, _ in flatten(tree)) if keys is None else keys
    return RunConfig(
        recipe,
        validate(_shared_settings(kind_read_by(cls).Settings), shared, keys=keys),
        validate(cls.Config, of_recipe, keys=keys),
    )


def presets() -> dict[str, Path]:
    """Each family keeps its own as presets/RECIPE/NAME.yaml."""
    homes = (Path(inspect.getfile(type(family))).parent for family in catalog.families())
    paths = (path for home in homes for path in home.glob("presets/*/*.yaml"))
    return dict(sorted((f"{path.parent.name}/{path.stem}", path) for path in paths))


def read_recipe(recipe: str | Path | type[Recipe], *, trust_code: bool = False) -> tuple[str, Tree]:
    """The recipe that a name, preset, YAML file or class stands for, and the settings it brings.

    A file that names Python classes is refused without `trust_code`.
    """
    if isinstance(recipe, type):
        return catalog.name_of("recipe", recipe), {}
    name, known = str(recipe), [*catalog.names("recipe"), *presets()]
    if name.lower().endswith((".yaml", ".yml", ".json")):
        path = Path(name).expanduser()
        contents = _read_file(path)
        if not trust_code:
            trust.refuse(trust.import_paths(contents), path)
        return contents
    if name in presets():
        return _read_file(presets()[name])
    if name not in known and ":" not in name:
        raise UserError(
            f"There is no recipe or preset {name!r}.{suggestion(name, known)} Choose from "
            f"{', '.join(known)}; or name a YAML file, or a class as file.py:Class."
        )
    return catalog.anchored(name), {}


def _read_file(path: Path) -> tuple[str, Tree]:
    written = read_yaml(path)
    for key, count in Counter(key for key, _ in flatten(written)).items():
        if count > 1:
            raise UserError(f"{path} gives {key} twice, with dots and in its section. Keep one.")
    tree = as_tree(written)
    recipe = tree.pop("recipe", None)
    if not isinstance(recipe, str):
        raise UserError(f"{path} does not name its recipe. Begin it with `recipe: diffusion`.")
    if tree.pop("versions", None) is not None and tree.pop("format_version", None) is not None:
        # Another run's config.yaml. Its steps, not its minutes, are what would repeat that run.
        train = tree.get("train")
        if isinstance(train, dict) and train.get("steps") is not None:
            train.update(epochs=None, minutes=None)
        tree = upgraded_settings(tree)
    if recipe in presets():
        recipe, below = _read_file(presets()[recipe])
        return recipe, layered(below, tree)
    return recipe, tree


def as_tree(settings: Mapping[str, Any] | None) -> Tree:
    """Settings as a tree. A class stands for its import path."""

    def stored(value: Any) -> Any:
        value = catalog.import_path(value) if isinstance(value, type) else plain(value)
        return catalog.anchored(value) if isinstance(value, str) else value

    return nest({key: stored(value) for key, value in flatten(settings or {})})


def layered(*layers: Mapping[str, Any]) -> Tree:
    """Merge settings, later layers over earlier ones.

    A length replaces any earlier length, of whichever kind. An optimizer or a schedule of another
    type keeps the settings that mean the same to it.
    """
    tree: Tree = {}
    for layer in layers:
        train = layer.get("train")
        if isinstance(train, Mapping) and any(key in train for key in LENGTHS):
            tree = merge(tree, {"train": dict.fromkeys(LENGTHS)})
        before, tree = tree.get("optimizers"), merge(tree, layer)
        if isinstance(before, Mapping) and isinstance(after := tree["optimizers"], Mapping):
            tree["optimizers"] = {
                group: _carried_over(before.get(group), table) for group, table in after.items()
            }
    return tree


def _carried_over(old: Any, new: Any) -> Any:
    """Add to an optimizer's table what still holds of the table that it has replaced."""
    if not isinstance(old, Mapping) or not isinstance(new, Mapping):
        return new
    keys = ["schedule", "clip_norm"]
    types = [old.get("type"), new.get("type")]
    if all(name in ("adam", "adamw", "muon") for name in types):
        keys += ["lr", "betas", "eps"]  # Muon's updates are scaled to the size of Adam's
    if all(name in ("adamw", "muon") for name in types):
        keys.append("weight_decay")  # Adam adds it to the gradient, where it acts far more strongly
    table = merge({key: old[key] for key in keys if key in old}, new)
    warmup = lookup(old, "schedule.warmup_steps")
    if warmup is not None and isinstance(table["schedule"], Mapping):
        table["schedule"] = {"warmup_steps": warmup, **table["schedule"]}
    return table
