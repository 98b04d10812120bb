"""The model card: README.md, in the form that the Hugging Face hub shows."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from impasto.core.notices import printable

CARD, SAMPLES = "README.md", "samples.png"
EXPORTED_BY = "exported by"
"""The row of the card by which a folder is known to be an export."""


@dataclass(frozen=True)
class Card:
    """The content of a model card."""

    title: str
    metadata: Mapping[str, str | list[str]]
    """The YAML front matter, by which the hub lists the model."""
    model: Mapping[str, str]
    data: Mapping[str, str]
    scores: Sequence[Sequence[str]]
    """Rows of name, value and how it was measured."""
    has_samples: bool
    usage: str
    """How to use the model, in Markdown. All other fields are plain text."""

    def markdown(self) -> str:
        front = "".join(f"{key}: {json.dumps(value)}\n" for key, value in self.metadata.items())
        scores = "None were measured on these weights. `impasto eval MODEL DATA` does that."
        parts = [f"---\n{front}---", f"# {plain(self.title)}"]
        if self.has_samples:
            parts.append(f"![What the model makes]({SAMPLES})")
        parts += [
            table(("Model", ""), self.model.items()),
            f"## Use\n\n{self.usage}",
            f"## Data\n\n{table(('Data', ''), self.data.items())}",
            "## Scores",
            table(("Score", "Value", "Measured"), self.scores) if self.scores else scores,
            "## Files\n\n`sha256sum -c SHA256SUMS` checks every file of this folder.",
        ]
        return "\n\n".join(parts) + "\n"


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *([plain(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plain(text: str) -> str:
    """Escape text as one line of Markdown. Class names and captions may hold anything."""
    line = printable(" ".join(text.split())).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"[\\`*|~$]|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)
