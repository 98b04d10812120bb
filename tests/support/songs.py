"""Writing and reading tiny MIDI files, with libraries that the product does not use."""

import mido
import numpy as np


def songs_beside(shapes):
    return shapes.with_name("songs")


def write_midi(path, tracks, *, ticks=480, signatures=(), tempos=(), kind=1):
    """With mido. Tracks have messages, and notes (onset, pitch, length[, velocity]) in steps."""
    file = mido.MidiFile(type=kind, ticks_per_beat=ticks)
    timed = [
        [
            (at, mido.MetaMessage("time_signature", numerator=n, denominator=d))
            for at, n, d in signatures
        ]
        + [(at, mido.MetaMessage("set_tempo", tempo=mido.bpm2tempo(bpm))) for at, bpm in tempos]
    ]
    for number, (name, notes) in enumerate(tracks.items()):
        channel, events = 9 if name == "Drums" else number, []
        for at, *rest in notes:
            if len(rest) == 1:
                events.append((at, rest[0].copy(channel=channel)))
            else:
                own = {"note": int(rest[0]), "channel": channel}
                events.insert(0, (at + rest[1], mido.Message("note_off", **own)))
                velocity = rest[2] if rest[2:] else 40 + int(rest[0]) // 2
                events.append((at, mido.Message("note_on", velocity=velocity, **own)))
        timed.append([(0, mido.MetaMessage("track_name", name=name)), *events])
    for events in [[event for own in timed for event in own]] if kind == 0 else timed:
        track, now = file.add_track(), 0
        for at, message in sorted(events, key=lambda event: event[0]):
            track.append(message.copy(time=round(at * ticks / 4) - now))
            now = round(at * ticks / 4)
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save(path)
    return path


def tracks_of(path):
    """(tick, pitch, end, velocity) of each note, by a reader that is not the product's."""
    import pretty_midi

    file = pretty_midi.PrettyMIDI(str(path))
    return {
        track.name: sorted(
            (file.time_to_tick(n.start), n.pitch, file.time_to_tick(n.end), n.velocity)
            for n in track.notes
        )
        for track in file.instruments
    }


def triads(roots, start=0, bar=16):
    """A major chord twice in each bar, under a tune on its root."""
    bars = [(start + bar * number, root) for number, root in enumerate(roots)]
    halves = [(at + half, root) for at, root in bars for half in (0, bar // 2)]
    return {
        "Melody": [(at, 60 + root, bar) for at, root in bars],
        "Piano": [(at, 48 + (root + i) % 12, bar // 2) for at, root in halves for i in (0, 4, 7)],
    }


def write_songs(folder):
    for number, roots in enumerate(np.random.default_rng(0).integers(0, 12, (10, 6))):
        write_midi(folder / f"{number}.mid", triads(roots))
    return folder


ONE_ROLL = {"parts": "none", "metre": "4/4", "pitches": (33, 96)}
"""Settings of MIDI data without parts."""
