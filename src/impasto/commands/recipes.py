"""`recipes`: what there is to train, and every setting of it."""

import inspect
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from impasto.core import catalog
from impasto.core.settings import Choice
from impasto.data.kind import kind_read_by
from impasto.runs.config import presets, read_recipe, recipe_class
from impasto.runs.sizing import preliminary
from impasto.runs.yaml_settings import to_yaml

_HEADING = """\
# Save this as a file and train with it: impasto train FILE.yaml DATA --out RUN
# The sizes and rates shown suit ten minutes on one core, and data like this: {}.
# Delete any key to have it chosen for your own data, device and budget.
"""


def recipes() -> dict[str, str]:
    """Every recipe and preset, with a line on what it is."""
    listed = {
        name: (inspect.getdoc(recipe_class(name)) or "").partition("\n")[0]
        for name in catalog.names("recipe")
    }
    for name, path in presets().items():
        listed[name] = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
    return dict(sorted(listed.items()))


def recipe_settings(name: str) -> str:
    """The whole configuration of a recipe or preset, as commented YAML that `train` takes."""
    recipe, given = read_recipe(name)
    kind = kind_read_by(recipe_class(recipe))
    without_classes = {"classes": ()} if given.get("condition") == "none" else {}
    spec = kind.example.model_copy(update=without_classes)
    key = None if given else recipe_class(recipe).shown_without
    config = preliminary(recipe, {key: None} if key else given, spec)
    comments = {**dict(_help(config.shared, "")), **dict(_help(config.own, ""))}
    text = to_yaml({"recipe": recipe, **config.tree()}, comments)
    heading = _HEADING.format("; ".join(kind.describe(spec).values()) or "stand-in data")
    if key:  # commented out, so that a run which could have done better is told so
        heading += f"# They are those for {key}=null. On photographs, train without a file.\n"
        text = _comment_out(text, f"{key}: null")
    if recipe_class(recipe).learns_from:
        heading += "# The model's settings are commented out, as they come from the teacher.\n"
        text = _comment_out(text, "model:")
    return heading + (_comment_out(text, "  conditioner:") if kind.example.classes else text)


def _comment_out(text: str, heading: str) -> str:
    """Comment out a section, such as the conditioner's, which some data would refuse."""
    lines, inside, depth = [], False, len(heading) - len(heading.lstrip())
    for line in text.splitlines():
        inside = line == heading or (inside and line.startswith(" " * (depth + 2)))
        lines.append(f"{line[:depth]}# {line[depth:]}" if inside else line)
    return "\n".join(lines) + "\n"


def _help(value: Any, prefix: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Choice):
        value = value.config
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _help(item, f"{prefix}{key}.")
    elif isinstance(value, BaseModel):
        for key, field in type(value).model_fields.items():
            if field.description:
                yield prefix + key, field.description
            yield from _help(getattr(value, key), f"{prefix}{key}.")
