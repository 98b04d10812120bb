"""Reads settings from `key=value` words and YAML files, and writes them as YAML."""

import io
import json
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent

from impasto.core.errors import UserError
from impasto.core.settings import MAX_DEPTH
from impasto.io.text_files import decode_text

_MAX_BYTES = 2**20
_MAX_VALUES = 10_000
# Paths stay as they are typed, even one called 2024 or [draft].
_TEXT_KEYS = (
    *("train.init", "tokenizer", "teacher", "base", "revision", "prompt"),
    *("data.melody", "data.include", "text.encoder", "text.revision", "text.column"),
    *("perceptual.backbone", "critic.backbone", "autoencoder.critic.backbone"),
    *("evaluation.backbone", "evaluation.inception"),
)


def is_override(word: str) -> bool:
    return re.match(r"[\w.-]*=", word) is not None


def parse_overrides(words: Iterable[str]) -> dict[str, Any]:
    """Dotted keys and their values, which are read as YAML: 3, 1e-4, true, null, [1,2]."""
    settings: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or not all(key.split(".")):
            raise UserError(f"{word!r} is not a setting. Write key=value, as in train.steps=1000.")
        if not text.strip():
            raise UserError(f"{key}= has no value. Write {key}=VALUE without spaces, or null.")
        if key in settings:
            raise UserError(f"{key} is given twice. Keep one.")
        is_text = key in _TEXT_KEYS and text != "null"
        settings[key] = text if is_text else _load(text, f"the value of {key}")
    return settings


def parse_choices(words: Iterable[str]) -> dict[str, list[Any]]:
    """Dotted keys, each with several values between commas: lr=1e-3,1e-4 or size=[8,8],[8,16]."""
    choices = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or not all(key.split(".")) or not all(map(str.strip, text.split(","))):
            raise UserError(f"Cannot read {word!r}. Write KEY=A,B, as in train.seed=0,1,2.")
        if key in choices:
            raise UserError(f"{key} is varied twice. Give all its values at once.")
        if key in _TEXT_KEYS:
            choices[key] = [None if value == "null" else value for value in text.split(",")]
        else:
            choices[key] = _load(f"[{text}]", f"the values of {key}")
    return choices


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(content) > _MAX_BYTES:
        raise UserError(f"{path} is over 1 MiB, so it is no settings file. Check the path.")
    text = decode_text(content, path)
    # Copied from a web page, indentation comes as no-break spaces, which YAML takes for letters.
    tree = _load(text.replace("\N{NO-BREAK SPACE}", " "), str(path))
    if not isinstance(tree, dict):
        raise UserError(f"{path} holds no table of settings. See `impasto recipes diffusion`.")
    return tree


def _load(text: str, what: str) -> Any:
    try:
        return plain(_parsed(text))
    except _TooLarge as error:
        raise UserError(str(error).format(what=what)) from None
    except Exception as error:  # a tag such as !!bool fails in a way of its own
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark and "\n" in text else ""
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise UserError(
            f"Cannot read {what}{where}: {problem}. It must be YAML, such as 3, true or [1,2], "
            "indented with spaces."
        ) from error


class _TooLarge(Exception):
    """YAML is beyond a limit. The message has {what} in place of its name."""


@lru_cache(maxsize=16)
def _parsed(text: str) -> Any:
    """Parse YAML. It is cached, as a command reads config.yaml often, at 50 ms each time."""
    _check_size(YAML(typ="safe", pure=True).parse(text))
    return YAML(typ="safe", pure=True).load(text)


def _check_size(events: Iterable[Any]) -> None:
    """Refuse YAML that is too deep or too large. An alias counts as all that it stands for."""
    values = letters = 0
    anchors: dict[str | None, tuple[int, int]] = {}
    opened: list[tuple[str | None, int, int]] = []
    for event in events:
        if isinstance(event, CollectionStartEvent):
            opened.append((event.anchor, values, letters))
            values += 1
        elif isinstance(event, CollectionEndEvent):
            anchor, *before = opened.pop()
            anchors[anchor] = values - before[0], letters - before[1]
        elif isinstance(event, ScalarEvent | AliasEvent):
            if isinstance(event, ScalarEvent):
                anchors[event.anchor] = 1, len(event.value)
            more = anchors.get(event.anchor, (1, 0))
            values, letters = values + more[0], letters + more[1]
        if len(opened) > MAX_DEPTH:
            raise _TooLarge(f"There are over {MAX_DEPTH} levels in {{what}}. Nest it less deeply.")
        if values > _MAX_VALUES or letters > _MAX_BYTES:
            raise _TooLarge(
                f"With its aliases written out, {{what}} has over {_MAX_VALUES:,} keys and values, "
                "or 1 MiB. Keep only settings in it."
            )


def plain(value: Any) -> Any:
    """`value` in JSON's types, with text for keys, and for dates and paths."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers
        return value.tolist()
    if isinstance(value, str):  # JSON spells an emoji as two halves, which YAML leaves apart
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return value if value is None or isinstance(value, bool | int | float) else str(value)


def to_yaml(tree: Mapping[str, Any], indent: str = "") -> str:
    """YAML with tables as blocks and lists on one line."""
    lines = []
    for key, value in tree.items():
        if isinstance(value, Mapping) and value:
            lines.append(f"{indent}{key}:\n{to_yaml(value, indent + '  ')}")
        else:
            lines.append(f"{indent}{key}: {_on_one_line(json.dumps(value))}\n")
    return "".join(lines)


@lru_cache(maxsize=1024)
def _on_one_line(as_json: str) -> str:
    """A value in YAML's flow style. It is cached, as each takes a millisecond and most recur."""
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style, yaml.width = True, 10**6
    yaml.dump([json.loads(as_json)], text := io.StringIO())
    return text.getvalue().strip()[1:-1]
