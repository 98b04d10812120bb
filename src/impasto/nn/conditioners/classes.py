"""Conditioning on a class."""

from torch import Tensor, nn

from impasto.core.condition import Condition, ConditionSpec
from impasto.nn.conditioners.base import Conditioner


class ClassConditioner(Conditioner):
    """A learned vector per class, and one more for "no class", which guidance needs."""

    field = "label"

    def __init__(self, classes: int, width: int, *, spread: float) -> None:
        """`spread` is the standard deviation that the vectors start with."""
        super().__init__()
        self.spec = ConditionSpec(vector=width)
        self.embedding = nn.Embedding(classes + 1, width)
        nn.init.normal_(self.embedding.weight, std=spread)

    def forward(self, given: Tensor, drop: Tensor | None = None) -> Condition:
        if drop is not None:
            given = given.masked_fill(drop, self.embedding.num_embeddings - 1)
        return Condition(vector=self.embedding(given))
