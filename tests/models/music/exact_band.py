"""A small band that plays by rule, and stand-ins for networks that have learned it perfectly.

With those, what `sample` and `inpaint` make of a model is tested without training or luck.
"""

from functools import cache
from itertools import pairwise, product

import mido
import numpy as np
import torch
from support.songs import triads, write_midi
from torch.nn.functional import one_hot, pad

from impasto.data.midi.rolls import LAGS, in_full, to_planes
from impasto.models.music.parts_denoiser import PartsDenoiser
from impasto.models.music.performer import Performer

PROGRAMS = {"Melody": 73, "Piano": 4, "Bass": 33}
PITCHES = range(36, 72)
BAR = 4 * 480


def band(roots, level=80, *, swung=False, bar=16, names=None):
    """Triads and a tune, a bass on each beat and a hi-hat on each eighth. The tune is loudest."""
    tracks, steps = triads(roots, bar=bar), len(roots) * bar
    tracks["Bass"] = [(at, 36 + roots[at // bar], 4) for at in range(0, steps, 4)]
    late = 2 + 2 / 3 * swung
    tracks["Drums"] = [(at + lag, 42, 0.5) for at in range(0, steps, 4) for lag in (0, late)]
    found = {}
    for name, notes in tracks.items():
        events = [(*note, level + 20 * (name == "Melody")) for note in notes]
        if name in PROGRAMS:
            events.insert(0, (0, mido.Message("program_change", program=PROGRAMS[name])))
        found[(names or {}).get(name, name)] = events
    return found


def write_band(folder, levels, seed=0):
    pick = np.random.default_rng(seed)
    for number, level in enumerate(levels):
        bar = 12 if number % 3 == 0 else 16
        tracks = band(pick.integers(0, 12, 6).tolist(), level, swung=number % 2, bar=bar)
        write_midi(folder / f"{number}.mid", tracks, signatures=[(0, bar // 4, 4)])
    return folder


def events_of(path):
    """Each track's messages with their ticks, but for its end, the key and the names of chords."""
    found, left_out = [], ("end_of_track", "key_signature")
    for track in (own for own in mido.MidiFile(path).tracks if own.name != "Chord names"):
        timed = zip(np.cumsum([message.time for message in track]).tolist(), track, strict=True)
        found.append([(tick, m.copy(time=0)) for tick, m in timed if m.type not in left_out])
    return found


def stand_in(patch):
    patch.setattr(PartsDenoiser, "output", _roots)
    patch.setattr(PartsDenoiser, "clean", _posterior_mean)
    patch.setattr(Performer, "_predict", _like_the_others)


def _roll(notes, bar):
    return torch.from_numpy(to_planes(in_full(np.array(notes)), 0, bar, PITCHES, 4)[:2]).float()


@cache
def _bars(bar):
    """All bars of the pitched parts, by root and by when the piano strikes; and of the drums."""
    pitched = []
    for root, again in product(range(12), product((False, True), repeat=3)):
        strikes = [0, *np.compress(again, [bar // 4, bar // 2, 3 * bar // 4]), bar]
        notes = [(0, 60 + root, bar, 0), *((at, 36 + root, 4, 2) for at in range(0, bar, 4))]
        for (start, end), step in product(pairwise(strikes), (0, 4, 7)):
            notes.append((start, 48 + (root + step) % 12, end - start, 1))
        pitched.append(_roll(notes, bar))
    beats = range(0, bar, 4)
    drums = [_roll([(at + n, 42, 1, 3) for at in beats for n in (0, late)], bar) for late in (2, 3)]
    return torch.stack(pitched).unflatten(0, (12, -1)), torch.stack(drums)


def _roots(self, noisy, time, alpha, sigma, condition, context):
    """(B, T, 12): the root that the condition gives each step, if any."""
    return condition.grid[:, 0, :, :12]


def _posterior_mean(self, roots, noisy, level, context):
    """Bayes' rule over all that the band can play. Without chords, it repeats those it is shown."""
    mean = torch.zeros_like(noisy)
    for metre in context.metre.unique().tolist():
        in_metre = _in_metre(self, roots, noisy, level, context, bar=(16, 12)[metre])
        mean = torch.where(context.metre.view(-1, 1, 1, 1) == metre, in_metre, mean)
    return mean


def _in_metre(self, roots, noisy, level, context, bar):
    (pitched, drums), steps = _bars(bar), noisy.shape[2] // bar * bar
    seen = self._evidence(noisy, level.alpha, level.sigma, context)
    seen = seen[:, :, :steps].unflatten(2, (-1, bar)).transpose(1, 2)
    asked = roots[:, :steps:bar] > 0.5
    known = (context.known[:, 0] * context.is_known).sum(1).unflatten(1, (4, -1))
    shown = known[:, 0, 24:] + known[:, 2, :12] > 0  # by the tune, or by the bass
    usual = (shown | ~shown.any(1, keepdim=True))[:, None]
    allowed = torch.where(asked.any(2, keepdim=True), asked, usual)
    candidates = pitched.flatten(0, 1).flatten(1)
    fits = (seen.flatten(2) @ candidates.T).unflatten(2, (12, -1))
    chances = fits.masked_fill(~allowed[..., None], -1e9).flatten(2).softmax(2)
    # Products of denormal numbers are slow.
    mean = (chances.masked_fill(chances < 1e-12, 0) @ candidates).view(seen.shape)
    feels = torch.einsum("bnctp,kctp->bk", seen, drums).softmax(1)
    mean = mean + torch.einsum("bk,kctp->bctp", feels, drums)[:, None]
    mean = pad(mean.transpose(1, 2).flatten(2, 3), (0, 0, 0, noisy.shape[2] - steps))
    return torch.where(context.is_known[:, None], context.known, mean)


def _like_the_others(self, notes, is_told, metre, steps):
    """As loud as the notes that it is told of, and as late as those at its place in the beat."""
    part, velocity = notes.column // self.pitches, notes.velocity.clamp(min=1)
    loud = (self.edges[part, velocity - 1].sigmoid() + self.edges[part, velocity].sigmoid()) / 2
    count = is_told.sum(1, keepdim=True)
    centre = (loud.logit(1e-3) * is_told).sum(1, keepdim=True) / count.clamp(min=1)
    spread = torch.where(count > 0, 1e-3, 1.0)
    is_alike = (notes.step[:, :, None] % 4 == notes.step[:, None] % 4) & is_told[:, None]
    votes = is_alike.float() @ one_hot(notes.lag, len(LAGS)).float()
    votes[..., 0] += 0.5
    return centre.expand_as(loud), spread.expand_as(loud), 100 * votes
