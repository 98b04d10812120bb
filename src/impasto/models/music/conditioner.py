"""Conditioning on chords, rhythm, texture and melody: as channels, or as a token to attend to."""

from collections.abc import Mapping
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.errors import UserError
from impasto.core.phases import Batch
from impasto.core.seeds import Noise
from impasto.core.settings import Settings, default
from impasto.data.midi.spec import MidiSpec
from impasto.models.music.encoders import SequenceEncoder, TextureEncoder
from impasto.models.music.ensemble import Ensemble
from impasto.nn.limits import Dropout, Width

Fields = Mapping[str, Tensor]
"""`chords` (B, T, 36); `rhythm` (B, T), -1 where free; and rolls of `texture` and `melody`."""
Withheld = Mapping[str, Tensor]
"""For each condition, (B,): true for the examples that go without it."""

_CHANNELS = {"chords": 3, "rhythm": 1, "texture": 2, "melody": 2}
_FGG_CHORD_PITCHES = range(48, 72)


class Code(Settings):
    width: Width = 64
    """Width of the encoder's GRU."""
    code_width: Width = 64
    """Width of the code: of all the chords, or of each two bars of texture."""


class TextureCode(Code):
    polydis: tuple[Width, Width] | None = None
    """Build the encoder as Polydis does, with these widths in the two layers before its GRU."""


class MusicSettings(Settings):
    form: Literal["channels", "attention", "raw", "fgg"] = "channels"
    """Input channels; codes by cross-attention, as in Polyffusion; raw, which is the same without
    an encoder; or FGG's own channels."""
    dropout: Dropout = 0.1
    """Share of training examples whose conditions are withheld. Guidance needs some."""
    chords: Code = default({})
    """With form=attention: the encoder of chords."""
    texture: TextureCode = default({})
    """With form=attention: the encoder of texture."""


def texture_of(rolls: Tensor) -> Tensor:
    """How many notes begin, and go on, in each octave: the rhythm and register, not the harmony."""
    return (4 * avg_pool2d(rolls, (1, 12), ceil_mode=True, divisor_override=12)).clamp(max=1)


def _lengths(rolls: Tensor) -> Tensor:
    """Each note's length at its onset, and otherwise 0: (B, 2, T, P) -> (B, T, P)."""
    onsets, sustains = (rolls > 0.5).unbind(1)
    total = rolls.shape[2]
    steps = torch.arange(total, device=rolls.device)[:, None]
    breaks = pad(torch.where(sustains & ~onsets, total, steps)[:, 1:], (0, 0, 0, 1), value=total)
    ends = breaks.flip(1).cummin(1).values.flip(1)
    return ((ends - steps) * onsets).to(rolls.dtype)


class MusicConditioner(nn.Module):
    """Turns chords, rhythm, texture and melody into a `Condition`.

    Whatever is withheld is -1. A melody, and a rhythm, are channels in every form.
    """

    classes: Tensor

    def __init__(self, settings: MusicSettings, spec: MidiSpec) -> None:
        super().__init__()
        self.settings = settings
        self.names = spec.roll.given
        self.shape = spec.shape
        self.ensemble = Ensemble(spec)
        metre = self.ensemble.metres[0]
        self.beat = metre.beat
        bars = spec.height // int(metre.steps)
        self.pieces = bars // 2 if bars % 2 == 0 else bars
        """The stretches of a window that each get a code of their texture."""
        self.encoders = self._encoders() if settings.form == "attention" else nn.ModuleDict()
        self.attended: list[str] = []
        """The conditions that become tokens to attend to. The others are `drawn`, as channels."""
        if settings.form in ("attention", "raw"):
            self.attended = [name for name in ("chords", "texture") if name in self.names]
        self.drawn = [name for name in self.names if name not in self.attended]
        self._check()
        self.spec = self._spec()
        pitches = torch.tensor(self.ensemble.pitches)
        classes = torch.arange(12)[:, None] == pitches % 12
        if settings.form == "fgg":
            classes &= (pitches >= _FGG_CHORD_PITCHES.start) & (pitches < _FGG_CHORD_PITCHES.stop)
        self.register_buffer("classes", classes.float(), persistent=False)

    def _spec(self) -> ConditionSpec:
        settings, (_, steps, pitches) = self.settings, self.shape
        if settings.form == "fgg":
            return ConditionSpec(grid=4 if "melody" in self.names else 2)
        widths = {"chords": 36 * (steps // self.beat), "texture": pitches}
        if settings.form == "attention":
            widths["chords"] = settings.chords.code_width
            widths["texture"] = self.pieces * settings.texture.code_width
        return ConditionSpec(
            grid=sum(_CHANNELS[name] for name in self.drawn),
            sequence=sum(widths[name] for name in self.attended),
        )

    def _encoders(self) -> nn.ModuleDict:
        chords, texture = self.settings.chords, self.settings.texture
        encoders = nn.ModuleDict()
        if "chords" in self.names:
            encoders["chords"] = SequenceEncoder(36, chords.width, chords.code_width)
        if "texture" in self.names:
            sizes = self.beat, self.shape[2], texture.width, texture.code_width, texture.polydis
            encoders["texture"] = TextureEncoder(*sizes)
        return encoders

    def _check(self) -> None:
        form = self.settings.form
        if form == "fgg" and set(self.names) - {"melody"} != {"chords", "rhythm"}:
            raise UserError("form=fgg needs condition=chords+rhythm, or chords+rhythm+melody.")
        if form == "attention" and not self.encoders:
            raise UserError("form=attention is for chords or texture. Add one to the condition.")
        if form == "raw" and len(self.attended) != 1:
            raise UserError("form=raw is for either chords or texture. Put one in the condition.")
        for name, unset in {"chords": Code(), "texture": TextureCode()}.items():
            if name not in self.encoders and getattr(self.settings, name) != unset:
                raise UserError(
                    f"model.conditioner.{name} sizes an encoder, which only form=attention and "
                    f"condition={name} have. Leave it out."
                )

    def read(self, batch: Batch) -> Fields:
        """The conditions that a batch of real music meets."""
        roll = self.ensemble.merged(batch["roll"])
        fields = {**batch, "texture": roll, "rhythm": roll[:, 0].sum(2)}
        return {name: fields[name] for name in self.names}

    def withheld(self, noise: Noise) -> Withheld:
        """Draw the condition dropout: all at once, and each on its own. A rhythm mostly drops."""
        share = self.settings.dropout
        draws = noise.uniform(len(self.names) + 1).T
        if self.settings.form == "fgg":
            return {name: draws[n] < share for n, name in enumerate(self.names)}
        alone = share if len(set(self.names) - {"rhythm"}) > 1 else 0
        return {
            name: (draws[-1] < share) | (draws[n] < (0.75 if name == "rhythm" else alone))
            for n, name in enumerate(self.names)
        }

    def code(self, name: str, field: Tensor) -> Tensor:
        """An encoder's code: (B, D) for chords, and (B * pieces, D) for texture."""
        if name == "chords":
            return self.encoders[name](field[:, :: self.beat])
        pieces = _lengths(field).view(field.shape[0] * self.pieces, -1, field.shape[3])
        return self.encoders[name](pieces)

    def _tokens(self, name: str, field: Tensor) -> Tensor:
        """Tokens to attend to, (B, 1, D). A raw texture has one for each step."""
        if name in self.encoders:
            return self.code(name, field).view(field.shape[0], 1, -1)
        return field[:, :: self.beat].flatten(1)[:, None] if name == "chords" else _lengths(field)

    def condition(self, fields: Fields, withheld: Withheld) -> Condition:
        """The condition for `fields`. Encoders get no gradient, or they would leak the notes."""

        def unless_withheld(name: str, value: Tensor) -> Tensor:
            return value.masked_fill(withheld[name].view(-1, *[1] * (value.ndim - 1)), -1)

        if self.settings.form == "fgg":
            tones = fields["chords"][:, None, :, 12:24] @ self.classes
            counts = unless_withheld("rhythm", fields["rhythm"])[:, None, :, None]
            pair = torch.cat([tones * counts, tones * (counts == 0)], 1)
            planes = [torch.where(counts < 0, -1 - tones, pair)]
            planes += [unless_withheld(n, fields[n]) for n in self.names if n == "melody"]
        else:
            planes = [unless_withheld(n, self._planes(n, fields[n])) for n in self.drawn]
        with torch.no_grad():
            codes = [
                unless_withheld(name, self._tokens(name, fields[name])) for name in self.attended
            ]
        return Condition(
            sequence=torch.cat(codes, 2) if codes else None,
            grid=torch.cat(planes, 1) if planes else None,
        )

    def pair(self, fields: Fields, count: int) -> tuple[Condition, Condition]:
        """For sampling: the condition with whatever is in `fields`, and that with nothing."""
        zeros, steps = self.classes.new_zeros, self.shape[1]
        shapes = {"chords": (steps, 36), "rhythm": (steps,)}  # the others are rolls
        blank: Fields = {name: zeros(count, *shapes.get(name, self.shape)) for name in self.names}
        whole = {**blank, **fields}
        lacking: Withheld = {n: zeros(count).bool() | (n not in fields) for n in self.names}
        everything: Withheld = {name: ~zeros(count).bool() for name in self.names}
        return self.condition(whole, lacking), self.condition(whole, everything)

    def _planes(self, name: str, field: Tensor) -> Tensor:
        pitches = self.shape[2]
        if name == "chords":
            return field.unflatten(2, (3, 12)).transpose(1, 2) @ self.classes
        if name == "rhythm":
            level = torch.where(field < 0, -1, field.clamp(min=0).sqrt())
            return level[:, None, :, None].expand(-1, -1, -1, pitches)
        if name == "texture":
            return texture_of(field).repeat_interleave(12, 3)[..., :pitches]
        return field
