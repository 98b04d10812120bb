"""Sound from a MIDI file: by FluidSynth and a SoundFont, or else in simple voices of our own."""

import os
import shutil
import subprocess
import wave
from pathlib import Path

import numpy as np

from impasto.core.errors import UserError
from impasto.core.notices import notice
from impasto.data.midi import scores
from impasto.models.music.commands.voices import RATE, played
from impasto.storage.atomic import written_aside
from impasto.storage.outputs import PathLike

_FOLDERS = (
    *("/usr/share/sounds/sf2", "/usr/share/sounds/sf3", "/usr/share/soundfonts"),
    *("/usr/local/share/soundfonts", "/opt/homebrew/share/soundfonts"),
    *("~/.local/share/soundfonts", "~/Library/Audio/Sounds/Banks", "C:/ProgramData/soundfonts"),
)


def chosen_soundfont(named: PathLike | None) -> Path | None:
    """The SoundFont that is named, here or in IMPASTO_SOUNDFONT; or else the system's, if any."""
    named = named or os.environ.get("IMPASTO_SOUNDFONT")
    if named:
        path = Path(named).expanduser()
        _require_soundfont(path)
        return path
    lacking = "FluidSynth and a SoundFont"
    if shutil.which("fluidsynth"):
        folders = (Path(folder).expanduser() for folder in _FOLDERS)
        paths = (path for folder in folders for path in sorted(folder.glob("*.sf[23]")))
        if fonts := [path for path in paths if path.is_file()]:
            font = min(fonts, key=lambda path: not path.name.startswith("default"))
            notice(f"Playing with {font}. --soundfont chooses another.")
            return font
        lacking = "a General MIDI SoundFont"
    notice(f"The sound is in simple built-in voices. For real instruments, install {lacking}.")
    return None


def _require_soundfont(path: Path) -> None:
    if shutil.which("fluidsynth") is None:
        raise UserError(
            "A soundfont is played by the program fluidsynth, which is not installed. Install it, "
            "or pass --wav alone for the built-in voices."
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


def render(
    source: Path, target: Path, soundfont: Path | None = None, loop: float | None = None
) -> None:
    """Write the WAV of a MIDI file. What rings on after the seconds of a `loop` opens it too."""
    with written_aside(target) as aside:
        if soundfont is None:
            _write(aside, 1, played(scores.parse(source.read_bytes())))
        else:
            _run_fluidsynth(source, aside, soundfont)
        if loop is not None:
            with wave.open(str(aside)) as file:
                channels, frames = file.getnchannels(), file.readframes(file.getnframes())
            sound, size = np.frombuffer(frames, "<i2"), round(loop * RATE) * channels
            folded = np.pad(sound, (0, -len(sound) % size)).reshape(-1, size).sum(0)
            scaled = folded * min(1, 32_767 / max(1, abs(folded).max()))
            _write(aside, channels, scaled.astype("<i2").tobytes())


def _write(path: Path, channels: int, frames: bytes) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, RATE, 0, "NONE", ""))
        file.writeframes(frames)


def _run_fluidsynth(source: Path, target: Path, soundfont: Path) -> None:
    # Absolute paths, which can never be taken for options.
    out, *inputs = (str(path.absolute()) for path in (target, soundfont, source))
    command = ["fluidsynth", "-niq", "-g", "0.7", "-r", str(RATE), "-T", "wav", "-F", out]
    done = subprocess.run(command + inputs, capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode or b"error" in done.stderr or not target.stat().st_size:
        reason = done.stderr.decode(errors="replace").strip()[-300:]
        raise UserError(f"fluidsynth cannot play {soundfont}: {reason}. Try another.")
