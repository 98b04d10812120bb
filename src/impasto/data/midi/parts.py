"""The parts of a corpus, and which of them each track of a song plays."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from string import capwords
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from impasto.core.errors import UserError, listed
from impasto.data.midi.instruments import BASS_PROGRAMS, name_of
from impasto.data.midi.metre import STEPS_PER_QUARTER
from impasto.data.midi.rolls import ONSET, PART, PITCH, Notes
from impasto.data.midi.songs import Song
from impasto.data.midi.spec import MOST_PARTS, Part, Role, folded

NO_PART = -1

_BASS = re.compile(r"bass(?!oon)|\bbajo|\bbaixo|ベース", re.I)
_LEAD = re.compile(r"m.lod|\blead|^lead", re.I)
_HARMONY = re.compile(r"chord(?<!harpsichord)|harmon[yi]|accomp|\bpads?\b|rhythm|backing", re.I)
_HAND = re.compile(r"\b(left|right|[lr]\.? ?h|upper|lower|links|rechts|staff|hand)\b", re.I)
_NAMELESS = re.compile(
    r"(track|midi( out)?|general midi|channel|ch|untitled|instrument|part|spur|piste)?[\W\d_]*"
)
_KEYBOARDS = range(8)
_MIDDLE = 55
"""A line that nothing names is a melody above this pitch, and a bass well below it."""
_FEWEST_SONGS = {"melody": 0.2, "harmony": 0.2, "bass": 0.2, "drums": 0.05}
"""The share of the songs that a role must have, to become a part."""


class _Track(NamedTuple):
    """A track, as far as its part depends on it."""

    number: int
    names: list[str]
    """Its `folded` spellings. There are none if its name says nothing, as "Track 2" does."""
    title: str
    program: int
    pitch: float
    notes: int
    is_single: bool
    """It plays one note at a time."""
    role: Role


def find_parts(songs: Sequence[Song], wanted: str | Sequence[str]) -> tuple[Part, ...]:
    """The parts that `data.parts` means for these songs: the highest first, and any drums last."""
    by_song = [_tracks(song) for song in songs]
    tracks = list(chain.from_iterable(by_song))
    if wanted == "one":
        roles: dict[str, Role] = {"": "harmony"}
    elif wanted == "auto":
        roles = _by_name(by_song) or _by_role(by_song)
    else:
        roles = {name: _role_of(name, tracks) for name in wanted}
    if sum(role == "drums" for role in roles.values()) > 1:
        raise UserError("data.parts names several drum parts. Name one: it takes all the drums.")

    def sketch(name: str, role: Role) -> Part:
        named = [track.pitch for track in tracks if folded(name) in track.names]
        of_role = [track.pitch for track in tracks if track.role == role]
        return Part(name=name, role=role, pitch=round(np.median(named or of_role or [60])))

    sketches = [sketch(name, role) for name, role in roles.items()]
    parts = _measured(sketches, songs, by_song)
    return tuple(sorted(parts, key=lambda part: (part.role == "drums", -part.pitch)))


def parts_of_tracks(song: Song, parts: Sequence[Part]) -> NDArray[np.int64]:
    """Each track's part: that of its name; else of its role; else the nearest in pitch."""
    return _assigned(_tracks(song), parts, len(song.voices))


def notes_by_part(song: Song, parts: Sequence[Part]) -> Notes:
    """A song's notes with their parts in place of their tracks, but for those that have none."""
    notes = song.notes.copy()
    notes[:, PART] = parts_of_tracks(song, parts)[notes[:, PART]]
    return notes[notes[:, PART] != NO_PART]


def described(part: Part) -> str:
    sound = "drums" if part.role == "drums" else name_of(part.program)
    return f"{part.name} ({sound}; in {part.share:.0%} of the bars)"


def _named_after(program: int) -> str:
    """The name of a lone pitched part."""
    return capwords(name_of(program).partition(" (")[0])


def _assigned(tracks: Sequence[_Track], parts: Sequence[Part], count: int) -> NDArray[np.int64]:
    """The part of each of a song's `count` tracks. Only drums play a drum part."""

    def rank(track: _Track, part: Part) -> tuple[bool, bool, float]:
        is_named = folded(part.name) in track.names
        return not is_named, part.role != track.role, abs(part.pitch - track.pitch)

    assigned = np.full(count, NO_PART)
    for track in tracks:
        able = [n for n, p in enumerate(parts) if (p.role == "drums") == (track.role == "drums")]
        if able:
            _, assigned[track.number] = min((rank(track, parts[n]), n) for n in able)
    return assigned


def _tracks(song: Song) -> list[_Track]:
    """A song's tracks with their roles: by name, then by program, and then by range."""
    notes = song.notes[np.argsort(song.notes[:, PART], kind="stable")]
    numbers, firsts = np.unique(notes[:, PART], return_index=True)
    by_track = zip(numbers.tolist(), np.split(notes, firsts[1:]), strict=False)
    tracks = [_track(song, number, rows) for number, rows in by_track]
    if _is_solo(tracks):
        return tracks
    free = [t for t in tracks if t.role == "harmony" and not _HARMONY.search(t.title)]
    leads = [t for t in free if _LEAD.search(t.title)]
    leads = leads or [t for t in free if t.is_single and t.pitch >= _MIDDLE]
    lows = [t for t in free if t.is_single and t.pitch < _MIDDLE - 5 and t not in leads]
    roles = {track.role for track in tracks}
    if leads and "melody" not in roles:
        lead = max(leads, key=lambda track: track.notes * 2 ** (track.pitch / 12))
        tracks[tracks.index(lead)] = lead._replace(role="melody")
    if lows and "bass" not in roles:
        low = min(lows, key=lambda track: track.pitch)
        tracks[tracks.index(low)] = low._replace(role="bass")
    return tracks


def _track(song: Song, number: int, notes: Notes) -> _Track:
    """One track, with the role that its name or its program gives it."""
    voice = song.voices[number]
    role: Role = "harmony"
    if voice.is_drums:
        role = "drums"
    elif number in song.melody:
        role = "melody"
    elif _BASS.search(voice.names[0]) or voice.program in BASS_PROGRAMS:
        role = "bass"
    return _Track(
        number=number,
        names=[name for name in map(folded, voice.names) if not _NAMELESS.fullmatch(name)],
        title=voice.names[0],
        program=voice.program,
        pitch=float(np.median(notes[:, PITCH])),
        notes=len(notes),
        is_single=is_single_line(notes),
        role=role,
    )


def is_single_line(notes: Notes) -> bool:
    """Whether notes nearly always begin one at a time."""
    return len(notes) <= 1.1 * len(np.unique(notes[:, ONSET]))


def _is_solo(tracks: Sequence[_Track]) -> bool:
    """Whether the tracks are the two hands of one keyboard player, by their names."""
    if not all(track.role == "harmony" and track.program in _KEYBOARDS for track in tracks):
        return False
    are_alike = len({track.title for track in tracks}) == 1 and bool(tracks[0].names)
    return len(tracks) > 1 and (are_alike or all(_HAND.search(track.title) for track in tracks))


def _by_name(songs: Sequence[Sequence[_Track]]) -> dict[str, Role]:
    """The user's own track names, if half of the songs have each, and they hold most notes.

    A bass and drums become parts beside them, whatever they are called.
    """
    tracks = list(chain.from_iterable(songs))
    named = [[t for t in song if t.names and not _HAND.search(t.title)] for song in songs]
    counts = Counter(name for song in named for name in dict.fromkeys(t.names[0] for t in song))
    usual = {name for name, count in counts.most_common(MOST_PARTS - 1) if 2 * count >= len(songs)}
    covered = [t for song in named for t in song if t.names[0] in usual and t.role != "drums"]
    total = sum(track.notes for track in tracks if track.role != "drums")
    titles = {track.names[0]: track.title for track in reversed(covered)}
    if len(titles) < 2 or sum(track.notes for track in covered) < 0.8 * total:
        return {}
    roles = {title: _role_of(title, tracks) for title in sorted(titles.values())}
    lacking = {"bass", "drums"} - set(roles.values())
    return {name: role for name, role in _by_role(songs).items() if role in lacking} | roles


def _by_role(songs: Sequence[Sequence[_Track]]) -> dict[str, Role]:
    """A part for each role that enough songs have. A lone pitched part has no name yet."""
    counts = Counter(role for song in songs for role in {track.role for track in song})
    usual = [r for r in get_args(Role) if counts[r] >= max(1, _FEWEST_SONGS[r] * len(songs))]
    roles: dict[str, Role] = {role.title(): role for role in usual if role != "drums"}
    if len(roles) < 2:
        roles = {"": "harmony"} if counts.keys() - {"drums"} else {}
    if "drums" in usual:
        roles["Drums"] = "drums"
    return roles


def _role_of(name: str, tracks: Sequence[_Track]) -> Role:
    """The role of a part that is named after some tracks, after a role or after an instrument."""
    wanted = folded(name)
    if roles := Counter(track.role for track in tracks if wanted in track.names):
        return roles.most_common(1)[0][0]
    for track in tracks:
        if track.role == wanted:
            return track.role
    if any(folded(_named_after(t.program)) == wanted for t in tracks if t.role != "drums"):
        return "harmony"
    known = Counter(track.title for track in tracks if track.names)
    known.update(dict.fromkeys((track.role for track in tracks), len(tracks)))
    raise UserError(
        f"data.parts names {name!r}, which no song has. Choose among "
        f"{listed([title for title, _ in known.most_common()], 12)}."
    )


def _measured(
    sketches: Sequence[Part], songs: Sequence[Song], by_song: Sequence[Sequence[_Track]]
) -> list[Part]:
    """The parts, with the instrument, the pitch and the share of bars of the tracks they get."""
    count = len(sketches)
    programs, pitches = np.zeros((2, count, 128), int)
    bars, steps, strikes, chords = np.zeros((4, count), int)
    for song, tracks in zip(songs, by_song, strict=True):
        assigned = _assigned(tracks, sketches, len(song.voices))
        for track in tracks:
            if assigned[track.number] != NO_PART:
                programs[assigned[track.number], track.program] += track.notes
        bar_lines = [bar.start for bar in song.bars]
        for number in range(count):
            notes = song.notes[assigned[song.notes[:, PART]] == number]
            onsets, keys = notes[:, ONSET], notes[:, PITCH].clip(0, 127)
            pitches[number] += np.bincount(keys, minlength=128)
            played = np.unique(np.searchsorted(bar_lines, onsets, "right")) - 1
            bars[number] += len(played)
            steps[number] += sum(song.bars[bar].steps for bar in played)
            _, at_once = np.unique(np.unique(128 * onsets + keys) // 128, return_counts=True)
            strikes[number] += len(at_once)
            chords[number] += np.count_nonzero(at_once > 1)
    all_bars = max(1, sum(len(song.bars) for song in songs))
    medians = (pitches.cumsum(1) < pitches.sum(1, keepdims=True) / 2).sum(1)
    parts = []
    for number, sketch in enumerate(sketches):
        program = int(programs[number].argmax())
        part = Part(
            name=sketch.name or _named_after(program),
            role=sketch.role,
            program=program,
            pitch=int(medians[number]),
            share=round(min(1.0, int(bars[number]) / all_bars), 2),
            is_line=sketch.role != "drums" and bool(chords[number] < 0.03 * strikes[number]),
            density=round(
                STEPS_PER_QUARTER * int(pitches[number].sum()) / max(1, int(steps[number])), 2
            ),
        )
        parts.append(part)
    return parts
