"""Time signatures."""

import re
from typing import NamedTuple, Self

STEPS_PER_QUARTER = 4


class Metre(NamedTuple):
    upper: int
    lower: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"\s*([1-9]|1[0-6])\s*/\s*([248])\s*", str(text))
        if not match:
            raise ValueError("give a time signature, such as 4/4, 3/4 or 6/8")
        return cls(int(match[1]), int(match[2]))

    @classmethod
    def parse_all(cls, text: str) -> list[Self]:
        """Parse a list such as 4/4+3/4. Of metres that sound alike, the first stands for all."""
        metres: list[Self] = []
        for metre in map(cls.parse, re.split(r"[+,]", text)):
            if not any(map(metre.sounds_like, metres)):
                metres.append(metre)
        return metres

    def __str__(self) -> str:
        return f"{self.upper}/{self.lower}"

    @property
    def steps(self) -> float:
        """The steps in a bar. In a file's metre, such as 3/32, it need not be whole."""
        return 16 * self.upper / self.lower

    @property
    def beat(self) -> int:
        """Steps from one possible change of chord to the next: a quarter, or a dotted one."""
        if self.lower >= 8:
            return 6 if self.lower == 8 and self.upper % 3 == 0 else 2
        return STEPS_PER_QUARTER

    def sounds_like(self, other: "Metre") -> bool:
        """Whether bars and beats are as long: true for 2/2 and 4/4, false for 6/8 and 3/4."""
        return (self.steps, self.beat) == (other.steps, other.beat)


COMMON_TIME = Metre(4, 4)
