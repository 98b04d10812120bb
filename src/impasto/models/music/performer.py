"""How notes are played: the velocity of each, and its lag behind the grid.

It is an order-agnostic autoregressive model (Uria et al. 2014): it learns each note's touch from
that of any others, so the notes of a user's file guide it just as its own earlier choices do.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, logsigmoid, pad

from impasto.core.seeds import Noise
from impasto.data.midi.metre import STEPS_PER_QUARTER
from impasto.data.midi.rolls import LAGS
from impasto.models.music.ensemble import Ensemble
from impasto.nn.blocks import zero_

_TRAINED_NOTES = 256
"""The notes of a window that are trained on. A fixed number keeps a step's shapes the same."""
_DECIDED = 1, 2, 4, 7, 12, 20, 35, 60, 100, 170, 2**31
"""The notes that have their touch after each pass. The first few set it for all the rest."""
_SURE = 20.0
_NEIGHBOURHOODS, _POOLED, _BESIDE = 6, 9, 2
_AROUND = (2 * _NEIGHBOURHOODS + 1) * _POOLED + 2 * (2 * _BESIDE + 1)
_OWN = STEPS_PER_QUARTER + 12


class _Notes(NamedTuple):
    """N notes of each window, each field (B, N). Those beyond the last are not `real`."""

    cell: Tensor
    step: Tensor
    column: Tensor
    length: Tensor
    velocity: Tensor
    lag: Tensor
    """Its number among `LAGS`."""
    real: Tensor


class Performer(nn.Module):
    """A small network on each note and on means over the notes around it.

    A velocity is an ordered logit, whose thresholds are those of the part's own histogram. So it
    starts out drawing that histogram, with the peaks that sequenced music has at round numbers.
    """

    edges: Tensor
    """(K, 128): the log-odds that a velocity is at most so high."""
    lag_odds: Tensor
    lags: Tensor
    beats: Tensor
    bars: Tensor

    def __init__(self, width: int, ensemble: Ensemble) -> None:
        super().__init__()
        self.parts, self.pitches = len(ensemble.parts), len(ensemble.pitches)
        inputs = _AROUND + self.parts + _OWN
        hidden = nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        out = nn.Linear(width, 2 + len(LAGS))
        zero_(out)
        self.network = nn.Sequential(*hidden, out)
        constants = {
            "lags": LAGS,
            "beats": [metre.beat for metre in ensemble.metres],
            "bars": [int(metre.steps) for metre in ensemble.metres],
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)
        self.register_buffer("edges", torch.zeros(self.parts, 128))
        self.register_buffer("lag_odds", torch.zeros(len(LAGS)))
        self.fit(torch.zeros(self.parts, 128), torch.zeros(len(LAGS)))

    def input_names(self, parts: Sequence[str]) -> list[Hashable]:
        """A name for each of a note's features, which holds among any other `parts`."""
        return [*range(_AROUND), *parts, *range(_AROUND, _AROUND + _OWN)]

    def counts(self, touch: Tensor) -> tuple[Tensor, Tensor]:
        """How often each part has each velocity, (K, 128); and all parts each lag."""
        velocity, lag = touch.cpu().long().unflatten(3, (self.parts, -1)).unbind(1)
        by_part = (velocity + 128 * torch.arange(self.parts)[:, None])[velocity > 0]
        lags = (lag[velocity > 0][:, None] == torch.tensor(LAGS)).sum(0)
        return by_part.bincount(minlength=128 * self.parts).view(-1, 128), lags

    def fit(self, velocities: Tensor, lags: Tensor) -> None:
        """Start from the `counts` of the corpus. What it lacks stays possible, and very rare."""
        counts = velocities[:, 1:].float()
        counts = counts + 1e-5 * counts.sum(1, keepdim=True).clamp(min=1)
        inner = (counts.cumsum(1)[:, :-1] / counts.flip(1).cumsum(1).flip(1)[:, 1:]).log()
        self.edges.copy_(pad(pad(inner, (1, 0), value=-_SURE), (0, 1), value=_SURE))
        self.lag_odds.copy_((lags / lags.sum().clamp(min=1) + 1e-6).log())

    def error(self, roll: Tensor, touch: Tensor, metre: Tensor, noise: Noise) -> dict[str, Tensor]:
        """The surprise at the notes' velocities and lags, given those of a random share of them."""
        notes = self._notes(roll, touch, min(_TRAINED_NOTES, roll[0, 0].numel()))
        part = notes.column // self.pitches
        chances = noise.uniform(2 + self.parts)
        # Any part may be all new; and so may all that comes after some step.
        share = chances[:, :1] ** 2 * (chances[:, 2:] > 0.2).gather(1, part)
        share = torch.where(notes.step < roll.shape[2] * (2 * chances[:, 1:2] - 1), 1, share)
        has_touch = notes.real & (notes.velocity > 0)
        is_shown = has_touch & (noise.uniform(part.shape[1]) < share)
        centre, spread, logits = self._predict(notes, is_shown, metre, roll.shape[2])
        velocity = notes.velocity.clamp(min=1)
        low, high = ((self.edges[part, v] - centre) / spread for v in (velocity - 1, velocity))
        likely = logsigmoid(high) + logsigmoid(-low) + (1e-12 - (low - high).expm1()).log()
        lagging = cross_entropy(logits.transpose(1, 2), notes.lag, reduction="none")
        asked = (has_touch & ~is_shown).float()
        weights = asked / asked.sum(1, keepdim=True).clamp(min=1) / len(roll)
        return {"velocity": -(weights * likely).sum(), "timing": (weights * lagging).sum()}

    def perform(
        self, roll: Tensor, touch: Tensor, pending: Tensor, metre: Tensor, noise: Noise
    ) -> Tensor:
        """`touch` (B, 2, T, K * P), with that of the onsets drawn where `pending` (B, T, K * P)."""
        steps = roll.shape[2]
        most_notes = max(1, int(roll[:, 0].sum((1, 2)).max()))
        notes = self._notes(roll, touch, most_notes)
        order, for_velocity = (
            noise.bulk_uniform(roll[0, 0].numel()).gather(1, notes.cell) for _ in range(2)
        )
        # The notes of a quarter share one draw, so they become triplets together or not at all.
        for_lag = noise.uniform(steps).gather(1, notes.step // STEPS_PER_QUARTER)
        is_new = notes.real & pending.flatten(1).gather(1, notes.cell)
        ranks = order.masked_fill(~is_new, 2).argsort(1).argsort(1)
        is_shown = notes.real & ~is_new & (notes.velocity > 0)
        edges = self.edges[notes.column // self.pitches][..., 1:-1]
        for decided in _DECIDED:
            centre, spread, logits = self._predict(notes, is_shown, metre, steps)
            velocity = 1 + (edges < (centre + spread * for_velocity.logit(1e-6))[..., None]).sum(2)
            lag = (logits.softmax(2).cumsum(2)[..., :-1] < for_lag[..., None]).sum(2)
            now = is_new & ~is_shown & (ranks < decided)
            notes = notes._replace(
                velocity=torch.where(now, velocity, notes.velocity),
                lag=torch.where(now, lag, notes.lag),
            )
            is_shown = is_shown | now
            if decided >= most_notes:
                break
        drawn = torch.stack([notes.velocity, self.lags[notes.lag]], 1).to(touch.dtype)
        cells = notes.cell[:, None].expand(-1, 2, -1)
        return touch.flatten(2).scatter(2, cells, drawn).view_as(touch)

    def _notes(self, roll: Tensor, touch: Tensor, count: int) -> _Notes:
        """The first `count` notes."""
        _, _, steps, width = roll.shape
        device = roll.device
        earliness = torch.arange(steps * width, 0, -1, device=device)
        priority, cell = (roll[:, 0].flatten(1) * 2 * steps * width + earliness).topk(count)
        step, column = cell // width, cell % width
        held = roll[:, 1].gather(2, column[:, None].expand(-1, steps, -1))
        is_later = torch.arange(steps, device=device)[:, None] > step[:, None]
        length = 1 + (is_later & ((is_later * (1 - held)).cumsum(1) == 0)).sum(1)
        velocity, lag = (plane.flatten(1).gather(1, cell).long() for plane in touch.unbind(1))
        number = (lag[..., None] == self.lags).float().argmax(2)
        return _Notes(cell, step, column, length, velocity, number, priority > 2 * steps * width)

    def _predict(
        self, notes: _Notes, is_shown: Tensor, metre: Tensor, steps: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each note's centre and spread among its `edges`, and the logits of its lag."""
        with torch.autocast(is_shown.device.type, enabled=False):
            features = self._features(notes, is_shown, metre, steps)
            output = self.network(features.to(self.edges.dtype))
        return output[..., 0], output[..., 1].clamp(-6, 2).exp(), output[..., 2:] + self.lag_odds

    def _features(self, notes: _Notes, is_shown: Tensor, metre: Tensor, steps: int) -> Tensor:
        """Each note's input, (B, N, D): itself, and means over the shown notes around it."""
        part, key = notes.column // self.pitches, notes.column % self.pitches
        velocity = notes.velocity.clamp(min=1)
        below, up_to = (self.edges[part, v].sigmoid() for v in (velocity - 1, velocity))
        loud = ((below + up_to) / 2).logit(1e-3)
        height = (key - self.pitches / 2) / 12
        touch = [torch.ones_like(loud), loud, loud**2, *_flags(notes.lag, len(LAGS)).unbind(2)[1:]]
        values = torch.stack([*(x * is_shown for x in touch), notes.real, height * notes.real], 2)

        at_step, of_part = _flags(notes.step, steps), _flags(part, self.parts)
        by_step = at_step.transpose(1, 2) @ (of_part[..., None] * values[:, :, None]).flatten(2)
        bar, beat = self.bars[metre].view(-1, 1, 1), self.beats[metre][:, None]
        near = (_neighbourhoods(steps, bar) @ by_step[:, None]).transpose(1, 2).flatten(2)
        near = (at_step @ near).unflatten(2, (_NEIGHBOURHOODS, self.parts, -1))
        in_column = _flags(notes.column, self.parts * self.pitches)
        sums = [
            (near * of_part[:, :, None, :, None]).sum(3),
            near.sum(3),
            (in_column @ (in_column.transpose(1, 2) @ values))[:, :, None],
        ]
        count, *totals, others, heights = torch.cat(sums, 2).unbind(3)
        mean, square, *lags = (total / count.clamp(min=1e-3) for total in totals)
        spread = (square - mean**2).clamp(min=0).sqrt()
        above = height[..., None] - heights / others.clamp(min=1e-3)
        pooled = [count / (count + 1), mean / 2, spread, *lags, above, others.log1p() / 3]

        # A triplet shows in the steps beside a note: of four, all sound but the third.
        struck = by_step.unflatten(2, (self.parts, -1))[..., -2].clamp(max=1)
        beside = pad(struck, (0, 0, _BESIDE, _BESIDE)).unfold(1, 2 * _BESIDE + 1, 1)
        beside = (at_step @ beside.flatten(2)).unflatten(2, (self.parts, -1))
        in_bar = notes.step % bar[:, 0]
        of_note = [height, notes.length.float().log(), notes.length == 1, in_bar == 0]
        of_note += [in_bar % beat == 0, in_bar / bar[:, 0], *(key >> bit & 1 for bit in range(6))]
        return torch.cat(
            [
                *pooled,
                (beside * of_part[..., None]).sum(2),
                beside.amax(2),
                of_part,
                _flags(in_bar % STEPS_PER_QUARTER, STEPS_PER_QUARTER),
                torch.stack([x.float() for x in of_note], 2),
            ],
            2,
        )


def _flags(numbers: Tensor, count: int) -> Tensor:
    """One-hot, without the check of its range that would make a GPU wait."""
    return (numbers[..., None] == torch.arange(count, device=numbers.device)).float()


def _neighbourhoods(steps: int, bar: Tensor) -> Tensor:
    """Weights (B, 6, T, T): the same step; near; less near; all; alike in the beat; in the bar."""
    time = torch.arange(steps, device=bar.device)
    apart = (time[:, None] - time).abs().expand(len(bar), -1, -1)
    weights = [apart == 0, (-apart / 2).exp(), (-apart / 8).exp(), apart >= 0]
    weights += [apart % STEPS_PER_QUARTER == 0, apart % bar == 0]
    return torch.stack([weight.float() for weight in weights], 1)
