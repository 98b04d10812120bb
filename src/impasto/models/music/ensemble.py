"""What a model plays: its parts, their columns in a roll, and its metres."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from impasto.core.errors import UserError, listed, suggestion
from impasto.data.midi.metre import Metre
from impasto.data.midi.spec import ONE_ROLL, MidiSpec, folded

Names = str | Sequence[str] | None
"""Parts by name or by role; also several in one text, with commas."""


class Ensemble:
    """What a model plays and follows. One that has learned no parts has one, for all notes."""

    def __init__(self, spec: MidiSpec) -> None:
        roll = spec.roll
        self.learned_parts = roll.parts
        self.parts = roll.parts or (ONE_ROLL,)
        self.conditions = roll.given
        self.accompanies = roll.accompanies
        self.takes_melody = roll.accompanies or bool(roll.parts)
        """Whether it can play to a melody: as its condition, or as one of its parts."""
        self.pitches = spec.pitches
        self.metres = [Metre.parse(name) for name in roll.metres]
        self.steps = spec.height
        """The sixteenths in a window."""
        self.width = len(self.parts) * spec.width
        """The columns of a roll, in which the parts lie side by side."""
        self.pitched = [n for n, part in enumerate(self.parts) if part.role != "drums"]
        tunes = [n for n in self.pitched if self.parts[n].role == "melody"]
        self.lead = max(tunes, key=self._share, default=0)
        """The part that takes a melody. Parts are in order of height."""
        lead = self.parts[self.lead]
        self.has_tune = lead.role == "melody" or lead.is_line
        """Whether the lead part is a tune, as that of a pianist's two hands is not."""
        others = [n for n in self.pitched if n != self.lead]
        self.main = max(
            others, key=lambda n: (self.parts[n].role != "bass", self._share(n)), default=0
        )
        """The part that carries the harmony."""

    def _share(self, number: int) -> float:
        return self.parts[number].share

    def span(self, metre: Metre) -> int:
        """The steps of a window that hold whole bars of a metre."""
        bar = int(metre.steps)
        return self.steps // bar * bar

    def columns(self, parts: Iterable[int]) -> Tensor:
        """(K * P,), true for these parts."""
        chosen = torch.zeros(len(self.parts), len(self.pitches), dtype=torch.bool)
        chosen[list(parts)] = True
        return chosen.flatten()

    def place(self, part: int) -> slice:
        """The columns of one part."""
        return slice(part * len(self.pitches), (part + 1) * len(self.pitches))

    def merged(self, rolls: Tensor) -> Tensor:
        """All pitched parts in one roll: (B, 2, T, K * P) -> (B, 2, T, P)."""
        if not self.learned_parts:
            return rolls
        by_part = rolls.unflatten(3, (len(self.parts), -1))[:, :, :, : len(self.pitched)]
        onsets, sustains = by_part.sum(3).clamp(max=1).to(rolls.dtype).unbind(1)
        return torch.stack([onsets, sustains * (1 - onsets)], 1)

    def find(self, name: str) -> int | None:
        """The part of this name; or else the busiest of this role."""
        parts = list(enumerate(self.learned_parts))
        named = [n for n, part in parts if folded(part.name) == folded(name)]
        of_role = [n for n, part in parts if part.role == folded(name)]
        return max(named or of_role, key=self._share, default=None)

    def number(self, name: str) -> int:
        """The part that `find` finds. Any other name is refused."""
        part = self.find(name)
        if part is None:
            raise UserError(self.lacks(name))
        return part

    def lacks(self, name: str) -> str:
        """The message for a name that is none of the parts."""
        if not self.learned_parts:
            return f"This model has learned no parts, so it has no {name!r}. Train a new one."
        known = [part.name for part in self.parts]
        return f"This model has no part {name!r}.{suggestion(name, known)} It has {listed(known)}."

    def metre(self, name: str | None) -> Metre:
        """The metre that a user names, which must sound like one that the model knows."""
        if name is None:
            return self.metres[0]
        try:
            metre = Metre.parse(name)
        except ValueError as error:
            raise UserError(f"{name!r} is no metre: {error}.") from None
        if not any(map(metre.sounds_like, self.metres)):
            raise UserError(
                f"This model knows only {self.metres_in_words}, not {metre}. Choose among those, "
                "or train a model with that in data.metre."
            )
        return metre

    def metre_number(self, metre: Metre) -> int:
        return [known.sounds_like(metre) for known in self.metres].index(True)

    @property
    def metres_in_words(self) -> str:
        return " and ".join(map(str, self.metres))


def names_in(names: Names) -> list[str]:
    if names is None:
        return []
    texts = [names] if isinstance(names, str) else names
    return [word.strip() for text in texts for word in str(text).split(",")]
