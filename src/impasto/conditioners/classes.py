"""Conditioning on a class."""

import math
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.errors import UserError
from impasto.core.settings import Settings
from impasto.core.specs import DataSpec


class ClassConditioner(nn.Module):
    """A learned vector per class, and one more for "no class", which guidance needs.

    With no classes it has no weights and gives an empty condition.
    """

    def __init__(self, classes: int, width: int, *, spread: float = 1.0) -> None:
        """`spread` is the standard deviation that the vectors start with."""
        super().__init__()
        self.null = classes
        self.spec = ConditionSpec(vector=width if classes else 0)
        self.embedding = nn.Embedding(classes + 1, width) if classes else None
        if self.embedding is not None:
            nn.init.normal_(self.embedding.weight, std=spread)

    def forward(self, labels: Tensor | None, drop: Tensor | None = None) -> Condition:
        """`labels` (B,); where `drop` (B,) is true, the label is withheld."""
        if self.embedding is None:
            return Condition()
        assert labels is not None
        if drop is not None:
            labels = labels.masked_fill(drop, self.null)
        return Condition(vector=self.embedding(labels))


def check_class_settings(spec: DataSpec, settings: object, key: str) -> None:
    """The settings under `key` must be there if, and only if, there are classes."""
    if settings is not None and not spec.classes:
        raise UserError(f"{key} does not apply, as this run has no classes. Leave it out.")
    if settings is None and spec.classes:
        raise UserError(
            f"{key}=null is not possible with classes. To do without, set condition=none."
        )


class GuidedClasses(Settings):
    width: PositiveInt = 64
    """Width of each class's vector."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """Share of training examples whose class is withheld. Guidance needs some."""
    guidance: NonNegativeFloat = 1.5
    """Default classifier-free guidance. 1 is none; more is truer to the class, and less varied."""


def guidance_scale(classes: GuidedClasses | None, guidance: float | None) -> float:
    """`guidance`, or the model's own; it must be possible for a model with these settings."""
    if guidance is None:
        guidance = classes.guidance if classes else 1.0
    if not 0 <= guidance < math.inf:
        raise UserError(f"A guidance of {guidance} is not possible. Give 0 or more; 1 is none.")
    if guidance != 1 and not classes:
        raise UserError("This model has no classes to be guided towards. Leave guidance out.")
    if guidance != 1 and classes and not classes.dropout:
        raise UserError(
            "With model.classes.dropout=0 a model never learns to draw without a class, which "
            "guidance needs. Set the guidance (model.classes.guidance) to 1."
        )
    return guidance
