"""Tells one description that runs over several lines from a caption on each line."""

import re
from itertools import pairwise

_MARKUP = re.compile(r"#{1,6} |\*\*.+\*\*|.*[:\N{FULLWIDTH COLON}]$|[{[]$|```|<\w+>")
_BULLET = re.compile(r"([-*•]|\d+[.)]) ")
_FIELD = re.compile(r"([^\W\d_]{3,}(?: [^\W\d_]+)?): ")
_FULL_STOP = re.compile(r"[.!?。]\W*$")
_TWO_SENTENCES = re.compile(r"\w\w[.!?] +[A-Z]|。.")
_SHORTEST_WRAP = 50


def is_one_description(text: str) -> bool:
    """Whether the lines of `text` plainly belong together."""
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if len(lines) < 2:
        return False
    fields = {match[1] for line in lines if (match := _FIELD.match(line))}
    paragraphs = [" ".join(part.split()) for part in re.split(r"\n\s*\n", text.strip())]
    has_headings = any(map(_MARKUP.match, lines[:-1])) or len(fields) > max(1, len(lines) / 2)
    has_a_list = not _BULLET.match(lines[0]) and sum(bool(_BULLET.match(n)) for n in lines) > 1
    is_essay = (
        len(paragraphs) > 1
        and all(map(_FULL_STOP.search, paragraphs))
        and any(map(_TWO_SENTENCES.search, paragraphs))
    )
    is_wrapped = bool(lines[0][0].isupper() and _FULL_STOP.search(lines[-1])) and (
        sum(_breaks_a_sentence(*pair) for pair in pairwise(lines)) >= len(lines) / 2
    )
    is_tag_list = all(line.endswith(",") for line in lines[:-1])
    return has_headings or has_a_list or is_essay or is_wrapped or is_tag_list


def has_paragraphs(text: str) -> bool:
    """Whether a blank line follows a sentence, as in a description and in some lists."""
    return any(map(_FULL_STOP.search, re.split(r"\n\s*\n", text.strip())[:-1]))


def _breaks_a_sentence(line: str, following: str) -> bool:
    return len(line) >= _SHORTEST_WRAP and not _FULL_STOP.search(line) and following[0].islower()
