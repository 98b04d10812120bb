"""Commands' messages as the page says them: with its fields for flags, and no temporary paths."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

_FLAG = re.compile(r"(?:\b(?:an?|the) )?(?<![\w-])(--[a-z][a-z-]*[a-z]|-n)(?![\w-])")
_ASIDE_ON_FLAGS = re.compile(r" \((?:in Python|for `)[^()]*\)")
_SENTENCE = re.compile(r"(?<=[.?]) (?=[A-Z-])")
_COMMAND = re.compile(r"impasto [a-z]+ ")
_TRUST = "pass --trust-code"


def in_our_words(text: str, labels: Mapping[str, str]) -> str:
    """Name fields by their `labels`. Advice on a flag that the form lacks is left out.

    Indented lines, which quote what was typed, and commands to paste stay as they are.
    """
    text = _ASIDE_ON_FLAGS.sub("", text).replace(_TRUST, "restart as: impasto ui --trust-code")
    lines = []
    for line in text.split("\n"):
        lines.append(line if line.startswith("  ") else _line_in_our_words(line, labels))
    return "\n".join(lines)


def _line_in_our_words(line: str, labels: Mapping[str, str]) -> str:
    def name_of(flag: str) -> str:
        return flag.lstrip("-").replace("-", "_")

    def label(match: re.Match[str]) -> str:
        name = name_of(match[1])
        return f"“{labels[name]}”" if name in labels else name.replace("_", " ")

    kept = []
    for number, sentence in enumerate(_SENTENCE.split(line)):
        command = _COMMAND.search(sentence)
        end = command.start() if command else len(sentence)
        names = {name_of(flag) for flag in _FLAG.findall(sentence[:end])}
        if number == 0 or not names or names & labels.keys():
            kept.append(_FLAG.sub(label, sentence[:end]) + sentence[end:])
    return " ".join(kept)


def without_folders(text: str, folders: Iterable[Path], *, whole: str | None = None) -> str:
    """Name what is in these folders by its path from there, and a folder itself as `whole`."""
    for folder in sorted(map(str, folders), key=len, reverse=True):
        text = text.replace(folder + os.sep, "")
        if whole:
            text = text.replace(folder, whole)
    return text


def about_training(text: str) -> str:
    """A message of `train` or `resume`, with the page's fields for the settings behind them."""
    text = re.sub(r"\btrain\.minutes=([\d.]*\d)", r"\1 minutes", text)
    text = _ASIDE_ON_FLAGS.sub("", text).replace(", which --json lists", "")
    text = text.replace("data.flip=true", "“Mirror”")
    return re.sub(r"\b(a new|another) --out\b", "another name", text)
