"""The base class of conditioners."""

from typing import Any, ClassVar

from torch import Tensor, nn

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.model import Conditioning
from impasto.core.phases import Batch


class Conditioner(nn.Module):
    """Turns a batch's class or text into a `Condition`. This base class gives an empty one."""

    field: ClassVar[str | None] = None
    """The field of a batch that it reads."""
    spec = ConditionSpec()

    def read(self, batch: Batch) -> Conditioning:
        return None if self.field is None else batch[self.field]

    def forward(self, given: Any, drop: Tensor | None = None) -> Condition:
        """Where `drop` (B,) is true, what is given is withheld."""
        return Condition()
