"""Conditioning on a class."""

from torch import Tensor, nn

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.errors import UserError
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
