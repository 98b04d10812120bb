"""Sound from a MIDI file: a simple voice of our own, or FluidSynth."""

import shutil
import subprocess
import wave
from pathlib import Path

import numpy as np

from impasto.core.errors import UserError
from impasto.data.midi import scores
from impasto.storage.atomic import written_aside

RATE = 44_100
_RELEASE, _LONGEST, _PARTIALS = 0.08, 6.0, 6


def require_soundfont(path: Path) -> None:
    if shutil.which("fluidsynth") is None:
        raise UserError(
            "A soundfont is played by the program fluidsynth, which is not installed. Install it, "
            "or pass --wav alone for the built-in voice."
        )
    try:
        with path.open("rb") as file:
            header = file.read(12)
    except OSError as error:
        raise UserError(
            f"Cannot read {path}: {error.strerror}. Name a .sf2 or .sf3 file."
        ) from error
    if (header[:4], header[8:]) != (b"RIFF", b"sfbk"):
        raise UserError(f"{path} is no soundfont. Name a .sf2 or .sf3 file.")


def render(source: Path, target: Path, soundfont: Path | None = None) -> None:
    """Write the WAV of a MIDI file."""
    with written_aside(target) as aside:
        if soundfont is not None:
            # Absolute paths, which can never be taken for options.
            out, *inputs = (str(path.absolute()) for path in (aside, soundfont, source))
            command = ["fluidsynth", "-niq", "-g", "0.7", "-r", str(RATE), "-T", "wav", "-F", out]
            done = subprocess.run(command + inputs, capture_output=True, stdin=subprocess.DEVNULL)
            if done.returncode or b"error" in done.stderr or not aside.stat().st_size:
                reason = done.stderr.decode(errors="replace").strip()[-300:]
                raise UserError(f"fluidsynth cannot play {soundfont}: {reason}. Try another.")
            return
        with wave.open(str(aside), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes(_plucked(scores.parse(source.read_bytes())))


def _plucked(score: scores.Score) -> bytes:
    """A few harmonics that die away, the higher ones sooner. Drums are silent."""
    to_seconds, _ = scores.tempo_map(score)
    sound = np.zeros(int((to_seconds(np.array([score.end()]))[0] + 0.5) * RATE), np.float32)
    time = np.arange(int((_LONGEST + _RELEASE) * RATE) + 1) / RATE
    tones: dict[int, np.ndarray] = {}
    for track in scores.pitched(score):
        starts, pitches, ends = scores.timed_notes(track, pedal=True)
        loudness = track.notes.numpy()["velocity"] / 127
        notes = zip(to_seconds(starts), to_seconds(ends), pitches.tolist(), loudness, strict=True)
        for start, end, pitch, gain in notes:
            if pitch not in tones:
                tones[pitch] = _tone(440 * 2 ** ((pitch - 69) / 12), time)
            count = int((min(end - start, _LONGEST) + _RELEASE) * RATE)
            fade = np.minimum(1, time[:count][::-1] / _RELEASE)
            sound[int(start * RATE) :][:count] += gain * tones[pitch][:count] * fade
    return (sound * (0.9 * 32_767 / max(1, np.abs(sound).max()))).astype("<i2").tobytes()


def _tone(hertz: float, time: np.ndarray) -> np.ndarray:
    partials = (n for n in range(1, _PARTIALS + 1) if n * hertz < RATE / 2)
    phase, seconds = (hertz * time % 1 * 2 * np.pi).astype(np.float32), time.astype(np.float32)
    tone = sum(np.sin(n * phase) * np.exp(-seconds * (0.6 + 0.7 * n)) / n**1.5 for n in partials)
    return tone * np.minimum(1, seconds / 0.004)
