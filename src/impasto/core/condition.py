"""What a network is conditioned on, in forms that say nothing of where it came from."""

from dataclasses import dataclass

from torch import Tensor

from impasto.core.errors import UserError


@dataclass(frozen=True)
class Condition:
    vector: Tensor | None = None
    """(B, D), such as a class."""
    sequence: Tensor | None = None
    """(B, T, D), such as words or chords."""
    mask: Tensor | None = None
    """(B, T), true where the sequence holds a token."""
    grid: Tensor | None = None
    """(B, C, H, W), aligned with the network's input."""


@dataclass(frozen=True)
class ConditionSpec:
    """The width of each form that a network will be given; 0 for a form that it will not."""

    vector: int = 0
    sequence: int = 0
    grid: int = 0

    def require(self, *forms: str, network: str) -> None:
        """Fail at build time if there is a form other than those that `network` takes."""
        for form in ("vector", "sequence", "grid"):
            if getattr(self, form) and form not in forms:
                raise UserError(
                    f"{network} cannot take a {form} as its condition. "
                    "Choose another network, or another condition."
                )
