"""`demo`: a whole run on data that the package holds or makes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from impasto.commands.load import load
from impasto.commands.train import train
from impasto.core import catalog
from impasto.core.errors import UserError, suggestion
from impasto.core.settings import Tree, lookup
from impasto.planning.completion import preliminary
from impasto.planning.config import as_tree, layered, recipe_class
from impasto.runs.folder import is_run
from impasto.storage.outputs import PathLike
from impasto.training.run import Run


def demo(
    recipe: str = "diffusion",
    *,
    out: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Run:
    """Train for under three minutes, then draw RUN/samples/grid.png. `out` is runs/demo-RECIPE.

    A recipe that needs a tokenizer or a teacher first trains one, in RUN-tokenizer or RUN-teacher.
    """
    known = catalog.names("recipe")
    if recipe not in known:
        raise UserError(
            f"There is no demo of {recipe!r}.{suggestion(recipe, known)} "
            f"Choose from {', '.join(known)}."
        )
    folder = Path("runs", f"demo-{recipe}") if out is None else Path(out).expanduser()
    family = catalog.family_of("recipe", recipe)
    overrides = as_tree(settings)
    minutes = family.demo_minutes
    if teacher := recipe_class(recipe).learns_from:
        role, first_recipe, first_minutes = "teacher", teacher, 0.7
    else:
        role, first_recipe, first_minutes = "tokenizer", family.demo_tokenizer or "", 0.3
    if first_recipe and role not in overrides:
        preliminary(recipe, overrides)  # a mistyped setting is found before the first one trains
        steps = lookup(overrides, "train.steps")
        length = {"train": {"steps": min(steps, 500)}} if steps and not is_run(folder) else {}
        place = folder.with_name(f"{folder.name}-{role}")
        overrides[role] = str(_train(first_recipe, place, first_minutes, length))
        minutes -= first_minutes + 0.05
    run = _train(recipe, folder, minutes, overrides)
    family.resolve(family.demo).show(load(run), run.path / "samples")
    return run


def _train(recipe: str, folder: Path, minutes: float, overrides: Tree) -> Run:
    length = {} if is_run(folder) and Run(folder).step else {"train": {"minutes": minutes}}
    family = catalog.family_of("recipe", recipe)
    data = family.resolve(family.demo).data(recipe_class(recipe))
    return train(recipe, data, out=folder, settings=layered(length, overrides))
