"""Exact inference over the notes of a noisy piano roll.

Along time, each pitch is a chain of three states: silent, onset, and sustain, which cannot follow
silence. A network gives three scores for each cell: an onset after silence, an onset after sound,
and a sustain; silence scores 0. Since the noise is Gaussian, what each cell says of itself is known
in closed form, and is added. The forward-backward algorithm then gives the expected clean roll.

So the network has only the music to learn: not the arithmetic of noise, nor what a note is.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

_NEVER = -1e4
SURE = 30.0
"""The evidence of a cell that is known."""


def evidence(noisy: Tensor, alpha: Tensor | float, sigma: Tensor | float) -> Tensor:
    """The log-likelihood ratio of 1 against 0, for each cell of `alpha * roll + sigma * noise`."""
    return (alpha * (noisy - alpha / 2) / sigma**2).clamp(-SURE, SURE)


def _potentials(scores: Tensor, seen: Tensor) -> tuple[Tensor, ...]:
    """Scores (B, 3, T, P) and evidence (B, 2, T, P) -> the three sums, each (T, B, P)."""
    total = scores.float() + torch.cat([seen[:, :1], seen], 1)
    return total.permute(1, 2, 0, 3).contiguous().unbind()


def _forward(fresh: Tensor, going_on: Tensor) -> Tensor:
    """The log-odds of sound at each step, given the past: (T + 1, B, P), from before the first."""
    odds = [torch.full_like(fresh[0], _NEVER)]
    for after_silence, after_sound in zip(fresh.unbind(), going_on.unbind(), strict=True):
        odds.append(torch.logaddexp(after_silence, odds[-1] + after_sound) - softplus(odds[-1]))
    return torch.stack(odds)


def surprise(scores: Tensor, seen: Tensor, roll: Tensor) -> Tensor:
    """The negative log-probability of each clean `roll` (B, 2, T, P), per cell: (B,)."""
    fresh, again, held = _potentials(scores, seen)
    onset, sustain = roll.permute(1, 2, 0, 3)
    before = pad((onset + sustain)[:-1], (0, 0, 0, 0, 1, 0))
    chosen = onset * torch.lerp(fresh, again, before) + sustain * held
    normaliser = softplus(_forward(fresh, torch.logaddexp(again, held))[1:])
    return (normaliser - chosen).mean((0, 2))


def expected_roll(scores: Tensor, seen: Tensor) -> Tensor:
    """The probability of an onset, and of a sustain, in each cell: (B, 2, T, P)."""
    fresh, again, held = _potentials(scores, seen)
    going_on = torch.logaddexp(again, held)
    past = _forward(fresh, going_on)[:-1]
    ahead = [torch.zeros_like(fresh[0])]
    for step in range(len(fresh) - 1, 0, -1):
        ahead.append(softplus(going_on[step] + ahead[-1]) - softplus(fresh[step] + ahead[-1]))
    future = torch.stack(ahead[::-1])
    states = softplus(past), torch.logaddexp(fresh, past + again) + future, past + held + future
    return torch.stack(states).softmax(0)[1:].permute(2, 0, 1, 3)
