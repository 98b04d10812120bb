"""Upper bounds on sizes and counts: far beyond real use, so that a slip is refused at once."""

from typing import Annotated

from pydantic import Field

from impasto.core.errors import UserError

MOST_WIDTH = 8192
MOST_BLOCKS = 128
MOST_HALVINGS = 16
MOST_STEPS = 100_000
MOST_REPEATS = 1000
MOST_FRAMES = 10_000

Width = Annotated[int, Field(gt=0, le=MOST_WIDTH)]
Blocks = Annotated[int, Field(gt=0, le=MOST_BLOCKS)]
BlocksOrZero = Annotated[int, Field(ge=0, le=MOST_BLOCKS)]
Halvings = Annotated[int, Field(gt=0, le=MOST_HALVINGS)]
HalvingsOrZero = Annotated[int, Field(ge=0, le=MOST_HALVINGS)]
Widths = Annotated[tuple[Width, ...], Field(min_length=1, max_length=MOST_HALVINGS)]
Patch = Annotated[int, Field(gt=0, le=512)]
Steps = Annotated[int, Field(gt=0, le=MOST_STEPS)]
Repeats = Annotated[int, Field(gt=0, le=MOST_REPEATS)]
Dropout = Annotated[float, Field(ge=0, lt=1)]


def require_at_most(name: str, value: int, most: int) -> None:
    """Refuse a function's argument that is beyond its bound."""
    if value > most:
        raise UserError(f"{name}={value:,} is beyond the limit. Give at most {most:,}.")
