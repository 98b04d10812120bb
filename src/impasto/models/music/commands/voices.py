"""Simple voices for each family of instruments and for drums, for a machine with no SoundFont."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from impasto.data.midi import scores

RATE = 44_100
# In seconds: a note's release, the most that is heard of it, and a drum's hit.
_RELEASE, _LONGEST, _HIT = 0.08, 6.0, 0.5
_PARTIALS = 6
_BLOCK = 256
"""Samples, for which a channel's level is taken to be steady."""
_Sound = NDArray[np.float32]


class _Voice(NamedTuple):
    attack: float
    """Seconds."""
    decay: float
    """The lowest partial's rate of decay, per second. Higher ones die away sooner."""
    dullness: float
    """The power of its number by which a partial is weaker."""
    stride: int = 1
    """2 leaves out the even partials, as a reed does."""


_PIANO = _Voice(0.004, 1.3, 1.5)
_MALLET = _Voice(0.002, 3, 2.5, 3)
_PLUCKED = _Voice(0.002, 2, 1)
_ORGAN = _Voice(0.01, 0, 1.3)
_BASS = _Voice(0.006, 1, 2)
_BOWED = _Voice(0.09, 0, 1.1)
_BRASS = _Voice(0.03, 0.1, 0.8)
_REED = _Voice(0.02, 0, 1.1, 2)
_PIPE = _Voice(0.04, 0, 3)
_FAMILIES = (
    *(_PIANO, _MALLET, _ORGAN, _PLUCKED, _BASS, _BOWED, _BOWED, _BRASS),
    *(_REED, _PIPE, _REED, _BOWED, _BOWED, _PLUCKED, _MALLET, _MALLET),
)
"""The voice of each of General MIDI's families, which have eight programs."""
_KICKS = 35, 36
_SNARES = 37, 38, 39, 40
_TOMS = 41, 43, 45, 47, 48, 50
_RINGING = 46, 49, 51, 52, 53, 55, 57, 59


def played(score: scores.Score) -> bytes:
    """The score's sound, as 16-bit samples."""
    to_seconds, from_seconds = scores.tempo_map(score)
    sound = np.zeros(int((to_seconds(np.array([score.end()]))[0] + _HIT) * RATE) + 1, np.float32)
    time = (np.arange(int((_LONGEST + _RELEASE) * RATE) + 1) / RATE).astype(np.float32)
    tone = cache(lambda voice, pitch: _tone(voice, 440 * 2 ** ((pitch - 69) / 12), time))
    for track in score.tracks:
        starts, pitches, ends = scores.timed_notes(track, pedal=True)
        gains = (track.notes["velocity"] / 127) ** 2  # as General MIDI recommends
        notes = zip(to_seconds(starts), to_seconds(ends), pitches.tolist(), gains, strict=True)
        for start, end, pitch, gain in notes:
            if track.is_drums:
                note = _hit(pitch)
            else:
                count = int((min(end - start, _LONGEST) + _RELEASE) * RATE)
                fade = np.minimum(1, time[:count][::-1] / _RELEASE)
                note = tone(_FAMILIES[track.program // 8], pitch)[:count] * fade
            ticks = from_seconds(start + time[: len(note) : _BLOCK].astype(float)).round()
            levels = score.channels.level(track.place[1], ticks).astype(np.float32) ** 2
            first = int(start * RATE)
            sound[first : first + len(note)] += gain * note * levels.repeat(_BLOCK)[: len(note)]
    return (sound * (0.9 * 32_767 / max(1, np.abs(sound).max()))).astype("<i2").tobytes()


def _tone(voice: _Voice, hertz: float, time: _Sound) -> _Sound:
    partials = (n for n in range(1, _PARTIALS + 1, voice.stride) if n * hertz < RATE / 2)
    phase = (np.arange(len(time)) * (hertz / RATE) % 1 * 2 * np.pi).astype(np.float32)
    tone = sum(
        np.sin(n * phase) * np.exp(-time * (voice.decay * (n + 1) / 2)) / n**voice.dullness
        for n in partials
    )
    return tone * np.minimum(1, time / voice.attack) * (1 if voice.decay >= 1 else 0.5)


@cache
def _hit(key: int) -> _Sound:
    """A falling tone for a skin, and noise for snares and cymbals."""
    time = np.arange(int(_HIT * RATE)) / RATE
    noise = np.random.default_rng(key).uniform(-1, 1, len(time))
    hertz = 8 * 2 ** (key / 12)
    if key in _KICKS:
        hertz = 50
    elif key in _SNARES:
        hertz = 180
    skin = np.sin(2 * np.pi * hertz * (time + (1 - np.exp(-40 * time)) / 30)) * np.exp(-14 * time)
    if key in (*_KICKS, *_TOMS):
        return (1.5 * skin).astype(np.float32)
    if key in _SNARES:
        return ((0.6 * skin + noise) * np.exp(-20 * time)).astype(np.float32)
    hiss = np.diff(noise, prepend=0) * np.exp(-(9 if key in _RINGING else 50) * time)
    return (0.25 * hiss).astype(np.float32)
