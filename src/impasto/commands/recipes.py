"""`recipes`: what there is to train, and every setting of it."""

import inspect
from collections.abc import Container, Iterator
from typing import Any

from pydantic import BaseModel

from impasto.core import catalog
from impasto.core.settings import Choice, flatten
from impasto.data.kind import kind_read_by
from impasto.planning.completion import preliminary
from impasto.planning.config import RunConfig, presets, read_recipe, recipe_class
from impasto.planning.yaml_settings import to_yaml

_HEADING = """\
# Save this as a file and train with it: impasto train FILE.yaml DATA --out RUN
# As it stands, that is the same run as without the file. To set a key, remove the # before it.
# The values shown suit ten minutes on one core, and data like this: {}.
# A key that you leave alone is chosen for your own data, device and budget.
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
    """Every setting of a recipe or preset with its help, as YAML that `train` takes.

    The keys are commented out, since their values depend on the data and the budget.
    """
    recipe, preset = read_recipe(name)
    cls = recipe_class(recipe)
    kind = kind_read_by(cls)
    spec = kind.example
    if preset.get("condition") == "none":
        spec = spec.model_copy(update={"classes": ()})
    config = preliminary(recipe, preset, spec)
    is_file = name not in presets() and bool(preset)
    chosen = {"recipe": recipe, **dict(flatten(preset))} if is_file else {"recipe": name}
    parts = [_HEADING.format("; ".join(kind.describe(spec).values()) or "stand-in data")]
    parts += [to_yaml(chosen), _commented_out(config, but=chosen)]
    if cls.switch and cls.switch not in preset:
        plainer = preliminary(recipe, preset | {cls.switch: None}, spec)
        if further := _commented_out(plainer, but=dict(flatten(config.tree()))):
            parts += [f"\n## With {cls.switch}: null, there are these too.\n", further]
    return "".join(parts)


def _commented_out(config: RunConfig, *, but: Container[str]) -> str:
    """List settings under dotted keys, so that each line can be switched on by itself."""
    helps = {**dict(_help(config.shared, "")), **dict(_help(config.of_recipe, ""))}
    lines = []
    section = ""
    for key, value in flatten(config.tree()):
        if key in but:
            continue
        if key.partition(".")[0] != section:
            section = key.partition(".")[0]
            lines.append("\n")
        # A section's help stands before the first of its keys.
        for documented in [known for known in helps if f"{key}.".startswith(f"{known}.")]:
            lines.append(f"## {' '.join(helps.pop(documented).split())}\n")
        lines.append(f"#{to_yaml({key: value})}")
    return "".join(lines)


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
