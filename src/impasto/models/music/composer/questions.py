"""The three choices of which a lead sheet is made: a chord, a bar's plan, and a step of the tune.

Each is put as codes: those of its context, and those of each option. They are relative to the key,
so that every song teaches all twelve. None reads what is being chosen or comes later, which is why
training and writing can put their questions with the same functions.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from impasto.data.midi.chords import ANY_CLASS, NO_CHORD, ROOTS, Chords, flags, parse_chord
from impasto.models.music.composer.sheets import (
    FAR,
    FARTHEST_ECHO,
    Close,
    Flags,
    Ints,
    Kind,
    LeadSheet,
)

REACH = 18
"""The semitones that a tune can go to either side of its centre."""
REST, HOLD, STRIKE = range(3)
"""The options for a step. The last is the first of all pitches, from the lowest."""
_HEIGHTS = np.array([0, 0, *range(-REACH, REACH + 1)])
_EVENTS = np.arange(len(_HEIGHTS)).clip(max=STRIKE)
_REMEMBERED_NOTES = 8

_ECHOES = product((Kind.VARIED, Kind.RHYTHM, Kind.SAME), range(1, FARTHEST_ECHO + 1))
PLANS = np.array([(*own, n) for own in [(Kind.REST, 0), (Kind.NEW, 0), *_ECHOES] for n in (0, 1)])
"""The options for a bar: its kind, the distance of its echo, and whether it breathes."""

_QUALITIES = "maj min 7 maj7 min7 dim hdim7 aug sus2 sus4 maj/3 maj/5".split()  # noqa: SIM905
_NAMES = product(ROOTS, _QUALITIES)
CHORDS: Chords = np.array([parse_chord(f"{root}:{quality}") for root, quality in _NAMES])
"""The options for a beat."""
_ROOTS, _QUALITY = np.divmod(np.arange(len(CHORDS)), len(_QUALITIES))
_TONES = flags(CHORDS[:, 1])
_HEARD_AHEAD = 16
"""The sixteenths of a tune that are looked at, to choose a chord for it."""

Feature = tuple[Any, int]
"""Whole numbers, and how many values they have. Any beyond count as the first or the last."""


class Question(NamedTuple):
    context: Ints
    """(n, I)."""
    options: Ints
    """(n, J, N), for N options."""
    sizes: tuple[int, int]
    """How many different codes each of the two has."""

    @classmethod
    def of(cls, context: Sequence[Feature], options: Sequence[Feature]) -> "Question":
        sizes = sum(size for _, size in context), sum(size for _, size in options)
        return cls(_codes(context), _codes(options), sizes)


def _codes(features: Sequence[Feature]) -> Ints:
    values, sizes = zip(*features, strict=True)
    stacked = np.empty((len(values), *np.broadcast_shapes(*set(map(np.shape, values)))), np.int16)
    for row, value in zip(stacked, values, strict=True):
        row[...] = value
    ends = np.cumsum(sizes, dtype=np.int16).reshape(-1, *[1] * (stacked.ndim - 1))
    firsts = ends - np.array(sizes, np.int16).reshape(ends.shape)
    return (stacked + firsts).clip(firsts, ends - 1).swapaxes(0, 1)


def _near(value: Any, reach: int, is_known: Any) -> Feature:
    """A number around 0 as a feature, which has a value of its own for not being known."""
    within = np.minimum(np.maximum(value, -reach), reach)
    return (within + reach + 1) * is_known, 2 * reach + 2


def _place_in_tune(bars: Any) -> list[Feature]:
    """Where some bars lie in their stretch of singing, and how near to its close."""
    number = bars["number"]
    return [
        (number + 1, 18),
        (number % 8, 8),
        (number % 2, 2),
        (bars["steps"] // 2, 25),
        (bars["beat"], 7),
        (bars["is_minor"], 2),
        (bars["left"] + (FAR + 1) * (bars["close"] & Close.LAST > 0), 2 * (FAR + 1)),
    ]


def ask_plan(sheet: LeadSheet, rows: Ints) -> Question:
    """What the tune does in some bars, from the plan so far and from the chords."""
    bars = sheet.bars[rows]
    distances = np.arange(FARTHEST_ECHO + 1)
    is_there = distances <= bars["number"][:, None]
    earlier = sheet.bars.take(rows[:, None] - distances, mode="clip")
    kinds, breaths = ((earlier[name] + 1) * is_there for name in ("kind", "breathes"))
    kinds[:, 0] = breaths[:, 0] = 0
    latest_echo = earlier["echo"][:, 1] * is_there[:, 1]
    halves = earlier["start"][..., None] + earlier["steps"][..., None] // 2 * np.arange(2)
    roots = sheet.chords[halves, 0]
    same_chords = (roots == roots[:, :1]).sum(2)
    context = [
        *_place_in_tune(bars),
        *((kinds[:, back], 6) for back in range(1, 5)),
        *((breaths[:, back], 3) for back in range(1, 5)),
        ((breaths == 2).argmax(1), 9),
        (latest_echo, FARTHEST_ECHO + 1),
    ]
    kind, echo, breathes = PLANS.T
    has_source = kinds[:, echo] > 1 + Kind.REST
    options = [
        (2 * kind + breathes, 10),
        (echo * has_source, FARTHEST_ECHO + 1),
        (6 * kind + kinds[:, echo], 30),
        (3 * kind + same_chords[:, echo] * has_source, 15),
        (2 * kind + (echo == latest_echo[:, None]), 10),
        (6 * kind + 2 * breaths[:, echo] + breathes, 30),
    ]
    return Question.of(context, options)


def answer_plan(sheet: LeadSheet, rows: Ints) -> Ints:
    plans = np.stack([sheet.bars[name][rows] for name in ("kind", "echo", "breathes")], 1)
    return (plans[:, None] == PLANS).all(2).argmax(1)


def ask_step(sheet: LeadSheet, steps: Ints, sees_ahead: Flags, sees_density: Flags) -> Question:
    """Whether the tune rests, holds or strikes a pitch at some steps.

    `sees_ahead` shows the pitch on which the next bar opens, so that the tune can lead to it.
    """
    rows = sheet.bar[steps]
    bars, following = sheet.bars[rows], sheet.bars.take(rows + 1, mode="clip")
    size, beat, scale, centre = (bars[name] for name in ("steps", "beat", "scale", "centre"))
    place = steps - bars["start"]
    events = _events(sheet, steps[:, None] - np.stack([size**0, beat, 2 * beat, size], 1), bars)
    pitches, gaps = _latest_notes(sheet, steps, _REMEMBERED_NOTES)
    last, ago, is_heard = pitches[:, 0], gaps[:, 0], pitches > 0
    moves = pitches[:, :-1] - pitches[:, 1:]

    has_echo = bars["kind"] > Kind.NEW
    source = steps - bars["echo"].astype(int) * size
    echoed = (1 + _events(sheet, source[:, None] + np.arange(-1, 3), bars)) * has_echo[:, None]
    echoed[:, 2:] *= (place[:, None] + np.arange(1, 3)) < size[:, None]
    echo_before = _latest_notes(sheet, source, 1)[0][:, 0] * has_echo
    echo_pitch = np.where(echoed[:, 1] == 1 + STRIKE, sheet.pitch[source], echo_before)

    later = np.minimum(steps[:, None] + np.arange(9), bars["last_step"][:, None])
    chords = sheet.chords[later]
    (root, tones), (next_root, next_tones) = chords[:, 0, :2].T, chords[:, 4, :2].T
    has_next = bars["start"] + size <= bars["last_step"]
    opening = following["opening"] * (sees_ahead & has_next)
    steps_left = np.where(bars["left"] < 2, (bars["left"] + 1) * size - place, 0)
    is_home = bars["close"] & Close.TUNE_HOME > 0
    context = [
        *_place_in_tune(bars),
        (place, 24),
        (size - place, 9),
        (place % beat, 6),
        (4 * bars["kind"] + echoed[:, 1], 20),
        *((echoed[:, n], 4) for n in (0, 2, 3)),
        (2 * (4 * place // size) + bars["breathes"], 8),
        (2 * (ago > place) + bars["breathes"], 4),
        ((following["kind"] == Kind.REST) | ~has_next, 2),
        (bars["density"] * sees_density // 3, 20),
        ((steps_left + 1) // 2, 17),
        (np.where(steps_left > 0, 1 + is_home + 2 * (bars["left"] == 0), 0), 5),
        (2 * np.minimum(ago, 20) + (events[:, 0] > REST), 42),
        *((events[:, n], 3) for n in range(1, 4)),
        (sheet.pitch[steps - ago - 1] > 0, 2),  # whether the note before last was held up to it
        *((gaps[:, n], 13) for n in range(1, 5)),
        *(_near(moves[:, n], 8, is_heard[:, n + 1]) for n in range(4)),
        *((((pitches[:, n] - scale) % 12 + 1) * is_heard[:, n], 13) for n in range(2)),
        _near((last - centre) // 2, 7, is_heard[:, 0]),
        _near(last - echo_before, 2, is_heard[:, 0] & has_echo),
        (tones >> last % 12 & is_heard[:, 0], 2),
        *((((own - scale) % 12 + 1) * (own >= 0), 13) for own in (root, next_root)),
        ((chords[..., 0] != root[:, None]).argmax(1), 9),
    ]

    def of(values: Any) -> Any:
        return values[:, None]

    pitch, strikes = of(centre) + _HEIGHTS.astype(np.int16), _EVENTS == STRIKE
    in_chord = of(tones) >> pitch % 12 & 1
    highest, lowest = pitches.max(1), np.where(is_heard, pitches, 127).min(1)
    beyond = np.maximum(0, pitch - of(highest)) - np.maximum(0, of(lowest) - pitch)
    has_last, has_pitch = strikes & of(last > 0), strikes & of(echo_pitch > 0)
    options = [
        (_EVENTS, 3),
        _near(_HEIGHTS, REACH, strikes),
        (((pitch - of(scale)) % 12 + 1) * strikes, 13),
        ((2 * ((pitch - of(root)) % 12) + in_chord + 1) * (strikes & of(root >= 0)), 25),
        ((1 + in_chord + 2 * (of(next_tones) >> pitch % 12 & 1)) * strikes, 5),
        _near(pitch - of(last), 13, has_last),
        _near(pitch - of(pitches[:, 1]), 5, strikes & of(is_heard[:, 1])),
        _near(beyond, 5, has_last),
        ((pitch[..., None] == pitches[:, None]).sum(2) * strikes, 4),
        _near(pitch - of(echo_pitch), 8, has_pitch),
        _near(pitch - of(last + echo_pitch - echo_before), 3, has_pitch & has_last),
        _near(pitch - of(opening), 8, strikes & of(opening > 0)),
    ]
    return Question.of(context, options)


def answer_step(sheet: LeadSheet, steps: Ints) -> Ints:
    bars = sheet.bars[sheet.bar[steps]]
    height = (sheet.pitch[steps] - bars["centre"]).clip(-REACH, REACH)
    return _events(sheet, steps[:, None], bars)[:, 0] + (height + REACH) * sheet.is_struck[steps]


def _events(sheet: LeadSheet, steps: Ints, bars: Any) -> Ints:
    """What the tune does at steps (n, m). Before the sheet of each of the n `bars`, it rests."""
    sounds, is_struck = (own.take(steps, mode="clip") for own in (sheet.pitch, sheet.is_struck))
    return ((sounds > 0).astype(int) + is_struck) * (steps >= bars["first_step"][:, None])


def _latest_notes(sheet: LeadSheet, steps: Ints, count: int) -> tuple[Ints, Ints]:
    """The pitches of the notes before some steps, from the latest, and the steps between them."""
    onsets = [steps]
    for _ in range(count):
        onsets.append(onsets[-1] - sheet.ago[onsets[-1]])
    stacked = np.stack(onsets, 1)
    gaps = stacked[:, :-1] - stacked[:, 1:]
    pitches: Ints = sheet.pitch[stacked[:, 1:]].astype(np.int16)
    return pitches * (gaps > 0), gaps


def ask_chord(sheet: LeadSheet, steps: Ints, sees_ahead: Flags, sees_tune: Flags) -> Question:
    """The chord of some beats. `sees_ahead` shows the chord on which the next bar opens."""
    bars = sheet.bars[sheet.bar[steps]]
    size, beat, scale = (bars[name].astype(int) for name in ("steps", "beat", "scale"))
    place = steps - bars["start"]

    def at(times: Ints) -> Ints:
        """The chords at steps (n, m), as options; -1 for none."""
        is_inside = (times >= bars["first_step"][:, None]) & (times <= bars["last_step"][:, None])
        return np.where(is_inside, _as_option(sheet.chords.take(times, 0, mode="clip")), -1)

    def degree(option: Ints) -> Feature:
        return ((_ROOTS[option] - scale) % 12 + 1) * (option >= 0), 13

    past = at(steps[:, None] - beat[:, None] * np.arange(1, 25))
    changes = np.pad((past[:, 1:] != past[:, :-1]).cumsum(1), ((0, 0), (1, 0)))
    runs = [changes == n for n in range(3)]
    latest = [np.where(run.any(1), past[np.arange(len(past)), run.argmax(1)], -1) for run in runs]
    # What was played 1, 2, 4 and 8 bars ago may return, if what led up to it has.
    back = steps[:, None] - size[:, None] * np.array([1, 2, 4, 8])
    then, before_then = at(back), at(back - beat[:, None])
    is_alike = (_ROOTS[before_then] == _ROOTS[past[:, :1]]) & (before_then >= 0)
    opening = np.where(sees_ahead, at((bars["start"] + size)[:, None])[:, 0], -1)
    ahead = np.arange(_HEARD_AHEAD)
    tune = sheet.pitch.take(steps[:, None] + ahead, mode="clip") * sees_tune[:, None]
    tune *= steps[:, None] + ahead <= bars["last_step"][:, None]
    is_home = bars["close"] & Close.CHORD_HOME > 0
    beats_left = np.where(bars["left"] < 2, ((bars["left"] + 1) * size - place) // beat, 0)
    context = [
        *_place_in_tune(bars),
        (place // beat, 6),
        ((size - place) // beat, 5),
        (2 * beats_left + is_home * (beats_left > 0), 18),
        *map(degree, latest),
        ((_QUALITY[latest[0]] + 1) * (latest[0] >= 0), len(_QUALITIES) + 1),
        *((run.sum(1), 10) for run in runs),
        *((2 * is_alike[:, n] + (then[:, n] != before_then[:, n]), 4) for n in range(4)),
        degree(opening),
        (sees_tune, 2),
        (((tune[:, 0] - scale) % 12 + 1) * (tune[:, 0] > 0), 13),
    ]

    def likeness(option: Ints) -> Feature:
        """Whether an option has another chord's root, and is that chord."""
        other = option[:, None]
        return (1 + (_ROOTS[other] == _ROOTS) + (np.arange(len(CHORDS)) == other)) * (other >= 0), 4

    def holds_tune(span: Ints) -> Feature:
        """The quarters of the tune's time, in so many steps, that lie within an option."""
        heard = (tune > 0) & (ahead < span[:, None])
        times = ((tune[..., None] % 12 == np.arange(12)) & heard[..., None]).sum(1, np.float32)
        total = times.sum(1, keepdims=True)
        return np.rint(1 + 4 * times @ _TONES.T / np.maximum(1, total)) * (total > 0), 6

    degrees = (_ROOTS - scale[:, None]) % 12
    options = [
        (len(_QUALITIES) * degrees + _QUALITY, len(CHORDS)),
        (degrees, 12),
        *map(likeness, (*latest[:2], *then.T, opening)),
        *map(holds_tune, (beat, 2 * beat, size - place)),
        (((tune[:, :1] - _ROOTS) % 12 + 1) * (tune[:, :1] > 0), 13),
    ]
    return Question.of(context, options)


def answer_chord(sheet: LeadSheet, steps: Ints) -> Ints:
    """The option for the chord at each step; -1 where it has none."""
    return _as_option(sheet.chords[steps])


def _nearest_qualities() -> Ints:
    """For each set of tones over C, the quality that differs from it least. Thirds count most."""
    weights = np.array([1, 1, 1, 2, 2, 1, 1, 1, 1, 1, 1, 1])
    differs = flags(np.arange(4096))[:, None] != _TONES[: len(_QUALITIES)]
    return (differs @ weights).argmin(1)


_NEAREST = _nearest_qualities()
_OVER_BASS = np.array([_QUALITIES.index({4: "maj/3", 7: "maj/5"}.get(n, "maj")) for n in range(12)])


def _as_option(chords: Any) -> Ints:
    """The nearest of `CHORDS` to chords (..., 3); -1 for none."""
    root, tones, bass = np.moveaxis(chords.astype(int), -1, 0)
    quality = _NEAREST[(tones | tones << 12) >> root % 12 & ANY_CLASS]
    quality = np.where(quality == 0, _OVER_BASS[(bass - root) % 12], quality)
    return np.where(root == NO_CHORD.root, -1, len(_QUALITIES) * root + quality)
