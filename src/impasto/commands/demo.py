"""`demo`: a whole run on the data inside the package."""

import os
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
from impasto.training.run import Run

_MINUTES = 1.3


def demo(
    recipe: str = "diffusion",
    *,
    out: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Run:
    """Train for about 90 seconds, then draw RUN/samples/grid.png. `out` is runs/demo-RECIPE.

    A recipe that needs a tokenizer or a teacher first trains one, in RUN-tokenizer or RUN-teacher.
    """
    if recipe not in (known := catalog.names("recipe")):
        raise UserError(
            f"There is no demo of {recipe!r}.{suggestion(recipe, known)} "
            f"Choose from {', '.join(known)}."
        )
    folder = Path("runs", f"demo-{recipe}") if out is None else Path(out).expanduser()
    family, given, minutes = catalog.family_of("recipe", recipe), as_tree(settings), _MINUTES
    teacher = recipe_class(recipe).learns_from
    key, first, taken = (
        ("teacher", teacher, 0.7) if teacher else ("tokenizer", family.demo_tokenizer, 0.3)
    )
    if first and key not in given:
        preliminary(recipe, given)  # a mistyped setting is found before the first one trains
        steps = lookup(given, "train.steps")
        length = {"train": {"steps": min(steps, 500)}} if steps and not is_run(folder) else {}
        place = folder.with_name(f"{folder.name}-{key}")
        given[key] = str(_train(first, place, taken, length))
        minutes -= taken + 0.05
    run = _train(recipe, folder, minutes, given)
    family.resolve(family.demo).show(load(run), run.path / "samples")
    return run


def _train(recipe: str, folder: Path, minutes: float, given: Tree) -> Run:
    length = {} if is_run(folder) and Run(folder).step else {"train": {"minutes": minutes}}
    family = catalog.family_of("recipe", recipe)
    data = family.resolve(family.demo).data(recipe_class(recipe))
    return train(recipe, data, out=folder, settings=layered(length, given))
