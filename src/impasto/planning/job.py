"""The request: a `train` or `resume` call, in a form that other processes can be handed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from impasto.core.settings import Tree
from impasto.core.specs import TokenizerSpec


@dataclass(frozen=True)
class Stage:
    """What a run in two stages has settled for one of them."""

    side: int
    """The limit on the pictures' side. Both stages then read the same cache."""
    share: float = 1.0
    """How much of the length in its settings is this stage's own."""
    untrained: TokenizerSpec | None = None
    """In a dry run, what stands for the first stage's result."""


@dataclass(frozen=True)
class Job:
    """What the user has asked for. Nothing in it is checked or decided yet."""

    out: Path
    recipe: str | None
    """None for `resume`."""
    overrides: Tree
    """The settings from the command, laid over those of any preset or file."""
    roots: tuple[str, ...]
    """The data's absolute paths."""
    dataset: Any
    """A PyTorch dataset, in place of `roots`."""
    trust_code: bool
    stage: Stage | None = None
