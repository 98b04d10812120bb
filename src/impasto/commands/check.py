"""`check`: what a dataset holds, and how it will be read."""

import os
from typing import Any

from impasto.core import catalog
from impasto.core.errors import UserError
from impasto.core.options import flag
from impasto.data.kind import DataKind, Findings, kind_read_by
from impasto.data.sources import open_source
from impasto.planning.config import read_recipe, recipe_class
from impasto.storage.outputs import PathLike


def check(
    *data: PathLike,
    column: str | None = None,
    metre: str | None = None,
    bars: int | None = None,
    recipe: Any = None,
    **options: Any,
) -> Findings:
    """Read every file of some folders, zip files or shards as training would; write nothing.

    It returns a dictionary. Among the keys are `usable`, a count, and `skipped`, each with a `path`
    and a `reason`. `column`, `metre` and `bars` are the settings `text.column`, `data.metre` and
    `data.bars`. The kind of data is told from the files' names, unless a `recipe` is given.
    """
    roots = tuple(os.fspath(root) for root in data)
    options |= {"column": column, "metre": metre, "bars": bars}
    options = {key: value for key, value in options.items() if value is not None}
    named, settings = (None, {}) if recipe is None else read_recipe(recipe)
    kind = _detected(roots) if named is None else kind_read_by(recipe_class(named))
    name = catalog.name_of("data", kind)
    plugin = next((p for p in catalog.plugins() if name in p.classes.get("data", ())), None)
    for key in sorted(options.keys() - (plugin.flags("check") if plugin else ())):
        others = " or ".join(p.title for p in catalog.plugins() if key in p.flags("check"))
        found = plugin.title if plugin else kind.__name__
        raise UserError(
            f"{flag(key)} is for {others or 'no kind of data'}, and this data is {found}. "
            "Leave it out."
        )
    return kind.check(roots, settings.get("data", {}), **options)


def _detected(roots: tuple[str, ...]) -> type[DataKind]:
    names = [entry.name.lower() for root in roots for entry in open_source(root).entries()]
    kinds = (catalog.find("data", name) for name in catalog.names("data"))
    return next((kind for kind in kinds if kind.claims(names)), catalog.find("data", "images"))
