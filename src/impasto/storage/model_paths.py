"""The paths in a model's config.json: of classes in files, and of a text encoder.

A run names those by their full paths. An exported folder holds copies, and names them as ./PATH.
"""

import itertools
import re
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

from impasto.core.errors import UserError

CODE = "code"
TEXT_ENCODER = "text_encoder"
_ABSOLUTE = re.compile(r"(~?/|[A-Za-z]:[/\\]|\\\\)[^/\\]")


def with_paths(tree: Any, change: Callable[[str], str]) -> Any:
    """A copy of a model's description, with `change` applied to each path."""
    if not isinstance(tree, dict):
        return tree
    changed = {key: with_paths(value, change) for key, value in tree.items()}
    if isinstance(tree.get("type"), str):
        source, _, attribute = tree["type"].rpartition(":")
        if source.endswith(".py"):
            changed["type"] = f"{change(source)}:{attribute}"
    if isinstance(tree.get("encoder"), str) and "probe" in tree and is_path(tree["encoder"]):
        changed["encoder"] = change(tree["encoder"])
    return changed


def is_path(name: str) -> bool:
    """Whether a name is a path, as opposed to a name on the hub."""
    is_rooted = name.startswith((".", "/", "~")) or bool(PureWindowsPath(name).drive)
    return is_rooted or name.count("/") > 1 or "\\" in name


def is_absolute(value: object) -> bool:
    """Whether a setting's value is a full path, of any system, which may show a user's name."""
    return isinstance(value, str) and bool(_ABSOLUTE.match(value))


def inside(folder: Path, name: str) -> Path:
    """`folder / name`, refused if it or anything below it leads out, by .. or by a link."""
    path = folder / name
    homes = [folder.resolve()]
    if homes[0].parent.name == "snapshots" and homes[0].parents[1].name.startswith("models--"):
        homes += [parent / "blobs" for parent in homes[0].parents[1:3]]  # the hub's cache links

    for place in itertools.chain([path], path.rglob("*")):
        target = place.resolve()
        if not any(target.is_relative_to(home) for home in homes):
            raise UserError(
                f"{place} leads to {target}, outside of its model folder, so it is not read. "
                "If that is yours, copy it into the folder (cp -rL), in place of the link."
            )
    return path
