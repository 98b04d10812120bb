"""`check`: what a dataset holds, and how it will be read."""

import os
from typing import Any

from impasto.core import catalog
from impasto.core.errors import UserError
from impasto.core.options import flag, without_none
from impasto.core.settings import Tree
from impasto.data.kind import DataKind, Findings, kind_read_by
from impasto.data.sources import open_source
from impasto.planning.config import read_recipe, recipe_class
from impasto.storage.outputs import PathLike


def check(*data: PathLike, recipe: Any = None, **options: Any) -> Findings:
    """Read every file of some folders, zip files or shards as training would; write nothing.

    The kind of data is told from the files' names, unless a `recipe` is given. `options` are the
    flags of `impasto check` that this kind takes, such as `column` or `metre`.

    It returns a dictionary. Among the keys are `usable`, a count, and `skipped`, each with a `path`
    and a `reason`.
    """
    roots = tuple(os.fspath(root) for root in data)
    settings: Tree = {}
    if recipe is None:
        kind = _detected(roots)
    else:
        name, settings = read_recipe(recipe)
        kind = kind_read_by(recipe_class(name))
    options = without_none(options)
    _require_declared(options, kind)
    return kind.check(roots, settings.get("data", {}), **options)


def _detected(roots: tuple[str, ...]) -> type[DataKind]:
    files = [entry.name.lower() for root in roots for entry in open_source(root).entries()]
    kinds = (catalog.find("data", name) for name in catalog.names("data"))
    return next((kind for kind in kinds if kind.claims(files)), catalog.find("data", "images"))


def _require_declared(options: dict[str, Any], kind: type[DataKind]) -> None:
    """Refuse an option that the plugin of this kind of data does not declare."""
    title = kind.__name__
    unknown = set(options)
    for plugin in catalog.plugins():
        if catalog.name_of("data", kind) in plugin.classes.get("data", ()):
            title = plugin.title
            unknown -= plugin.declared("check").keys()
    if unknown:
        name = min(unknown)
        takers = " or ".join(p.title for p in catalog.plugins() if name in p.declared("check"))
        raise UserError(
            f"{flag(name)} is for {takers or 'no kind of data'}, and this data is {title}. "
            "Leave it out."
        )
