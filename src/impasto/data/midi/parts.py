"""The parts of a corpus, and which of them each track of a song plays."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from impasto.core.errors import UserError, listed
from impasto.data.midi.instruments import BASS_PROGRAMS, name_of
from impasto.data.midi.rolls import ONSET, PART, PITCH, Notes
from impasto.data.midi.songs import Song
from impasto.data.midi.spec import MOST_PARTS, Part, Role
from impasto.data.midi.track_names import folded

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


class _Line(NamedTuple):
    """A track, as far as its part depends on it."""

    track: int
    names: list[str]
    """Folded. None if it has no name that says anything."""
    title: str
    program: int
    pitch: float
    notes: int
    is_single: bool
    """It plays one note at a time."""
    role: Role


def find_parts(songs: Sequence[Song], wanted: str | Sequence[str]) -> tuple[Part, ...]:
    """The parts that `data.parts` means for these songs: the highest first, and any drums last."""
    lines = [_lines(song) for song in songs]
    if wanted == "one":
        roles: dict[str, Role] = {"": "harmony"}
    elif wanted == "auto":
        roles = _by_name(lines) or _by_role(lines)
    else:
        roles = {name: _role_of(name, lines) for name in wanted}
    if sum(role == "drums" for role in roles.values()) > 1:
        raise UserError("data.parts names several drum parts. Name one: it takes all the drums.")
    everything = [line for own in lines for line in own]

    def sketch(name: str, role: Role) -> Part:
        named = [line for line in everything if folded(name) in line.names]
        alike = named or [line for line in everything if line.role == role]
        return Part(name=name, role=role, pitch=round(np.median([n.pitch for n in alike] or [60])))

    sketches = [sketch(name, role) for name, role in roles.items()]
    parts = _measured(sketches, songs, lines)
    return tuple(sorted(parts, key=lambda part: (part.role == "drums", -part.pitch)))


def parts_of_tracks(song: Song, parts: Sequence[Part]) -> NDArray[np.int64]:
    """Each track's part: that of its name; else of its role; else the nearest in pitch."""
    return _assigned(_lines(song), parts, len(song.voices))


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
    return name_of(program).title().partition("Program")[0] or "Music"


def _assigned(lines: Sequence[_Line], parts: Sequence[Part], tracks: int) -> NDArray[np.int64]:
    def rank(line: _Line, part: Part) -> tuple[bool, bool, float]:
        is_named = folded(part.name) in line.names
        return not is_named, part.role != line.role, abs(part.pitch - line.pitch)

    found = np.full(tracks, NO_PART)
    for line in lines:
        able = [n for n, p in enumerate(parts) if (p.role == "drums") == (line.role == "drums")]
        ranked = sorted((rank(line, parts[number]), number) for number in able)
        found[line.track] = ranked[0][1] if ranked else NO_PART
    return found


def _lines(song: Song) -> list[_Line]:
    """A song's tracks with their roles: by name, then by program, and then by range."""
    lines, order = [], np.argsort(song.notes[:, PART], kind="stable")
    tracks, firsts = np.unique(song.notes[order, PART], return_index=True)
    for track, own in zip(tracks.tolist(), np.split(song.notes[order], firsts[1:]), strict=False):
        voice, title = song.voices[track], song.voices[track].names[0]
        names = [name for name in map(folded, voice.names) if not _NAMELESS.fullmatch(name)]
        is_single = len(own) <= 1.1 * len(np.unique(own[:, ONSET], axis=0))
        role: Role = "harmony"
        if voice.is_drums:
            role = "drums"
        elif track in song.melody:
            role = "melody"
        elif _BASS.search(title) or voice.program in BASS_PROGRAMS:
            role = "bass"
        about = voice.program, float(np.median(own[:, PITCH])), len(own), is_single
        lines.append(_Line(track, names, title, *about, role))
    if _is_solo(lines):
        return lines
    free = [n for n in lines if n.role == "harmony" and not _HARMONY.search(n.title)]
    leads = [n for n in free if _LEAD.search(n.title)]
    leads = leads or [n for n in free if n.is_single and n.pitch >= _MIDDLE]
    lows = [n for n in free if n.is_single and n.pitch < _MIDDLE - 5 and n not in leads]
    roles = {line.role for line in lines}
    if leads and "melody" not in roles:
        lead = max(leads, key=lambda line: line.notes * 2 ** (line.pitch / 12))
        lines[lines.index(lead)] = lead._replace(role="melody")
    if lows and "bass" not in roles:
        low = min(lows, key=lambda line: line.pitch)
        lines[lines.index(low)] = low._replace(role="bass")
    return lines


def _is_solo(lines: Sequence[_Line]) -> bool:
    """Whether the tracks are the two hands of one keyboard player, by their names."""
    if not all(line.role == "harmony" and line.program in _KEYBOARDS for line in lines):
        return False
    are_alike = len({line.title for line in lines}) == 1 and bool(lines[0].names)
    return len(lines) > 1 and (are_alike or all(_HAND.search(line.title) for line in lines))


def _by_name(songs: Sequence[Sequence[_Line]]) -> dict[str, Role]:
    """The user's own track names, if half of the songs have each, and they hold most notes.

    A bass and drums become parts beside them, whatever they are called.
    """
    named = [[n for n in own if n.names and not _HAND.search(n.title)] for own in songs]
    counts = Counter(name for own in named for name in dict.fromkeys(n.names[0] for n in own))
    usual = {name for name, count in counts.most_common(MOST_PARTS - 1) if 2 * count >= len(songs)}
    inside = [n for own in named for n in own if n.names[0] in usual and n.role != "drums"]
    total = sum(line.notes for own in songs for line in own if line.role != "drums")
    titles = {line.names[0]: line.title for line in reversed(inside)}
    if len(titles) < 2 or sum(line.notes for line in inside) < 0.8 * total:
        return {}
    found = {title: _role_of(title, songs) for title in sorted(titles.values())}
    others = {name: role for name, role in _by_role(songs).items() if role in ("bass", "drums")}
    return {name: role for name, role in others.items() if role not in found.values()} | found


def _by_role(songs: Sequence[Sequence[_Line]]) -> dict[str, Role]:
    """A lone pitched part has no name yet: it gets that of its instrument."""
    counts = Counter(role for own in songs for role in {line.role for line in own})
    roles = [r for r in get_args(Role) if counts[r] >= max(1, _FEWEST_SONGS[r] * len(songs))]
    pitched = [role for role in roles if role != "drums"]
    found: dict[str, Role] = {role.title(): role for role in pitched}
    if len(pitched) < 2:
        found = {"": "harmony"} if counts.keys() - {"drums"} else {}
    return found | ({"Drums": "drums"} if "drums" in roles else {})


def _role_of(name: str, songs: Sequence[Sequence[_Line]]) -> Role:
    lines = [line for own in songs for line in own]
    if roles := Counter(line.role for line in lines if folded(name) in line.names):
        return roles.most_common(1)[0][0]
    if role := next((line.role for line in lines if line.role == folded(name)), None):
        return role
    if any(folded(_named_after(n.program)) == folded(name) for n in lines if n.role != "drums"):
        return "harmony"
    known = Counter(line.title for line in lines if line.names)
    known.update(dict.fromkeys((line.role for line in lines), len(lines)))
    raise UserError(
        f"data.parts names {name!r}, which no song has. Choose among "
        f"{listed([title for title, _ in known.most_common()], 12)}."
    )


def _measured(
    sketches: Sequence[Part], songs: Sequence[Song], lines: Sequence[Sequence[_Line]]
) -> list[Part]:
    """With the instrument, the pitch and the share of bars of the tracks that each part gets."""
    programs, pitches = np.zeros((2, len(sketches), 128), int)
    bars, strikes, chords = np.zeros((3, len(sketches)))
    for song, own in zip(songs, lines, strict=True):
        parts = _assigned(own, sketches, len(song.voices))
        for line in (line for line in own if parts[line.track] != NO_PART):
            programs[parts[line.track], line.program] += line.notes
        notes = song.notes[parts[song.notes[:, PART]] != NO_PART]
        part = parts[notes[:, PART]]
        bar = np.searchsorted([bar.start for bar in song.bars], notes[:, ONSET], "right")
        np.add.at(pitches, (part, notes[:, PITCH].clip(0, 127)), 1)
        np.add.at(bars, np.unique(bar * len(sketches) + part) % len(sketches), 1)
        cells = np.unique((notes[:, ONSET] * len(sketches) + part) * 128 + notes[:, PITCH] % 128)
        moments, sizes = np.unique(cells // 128, return_counts=True)
        np.add.at(strikes, moments % len(sketches), 1)
        np.add.at(chords, moments % len(sketches), sizes > 1)
    total = max(1, sum(len(song.bars) for song in songs))
    medians = (pitches.cumsum(1) < pitches.sum(1, keepdims=True) / 2).sum(1)
    lists = (own.tolist() for own in (programs.argmax(1), medians, bars, chords < 0.03 * strikes))
    return [
        Part(
            name=sketch.name or _named_after(program),
            role=sketch.role,
            program=program,
            pitch=pitch,
            share=round(min(1.0, count / total), 2),
            is_line=is_line and sketch.role != "drums",
        )
        for sketch, program, pitch, count, is_line in zip(sketches, *lists, strict=True)
    ]
