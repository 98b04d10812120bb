"""The files that music is written to."""

from pathlib import Path

from torch import Tensor

from impasto.data.midi import scores
from impasto.models.music.commands import audio
from impasto.models.music.ensemble import Ensemble
from impasto.storage.atomic import written_aside
from impasto.storage.outputs import PathLike
from impasto.storage.pictures import SAMPLE, save_result


class Writer:
    """Writes a MIDI file, a picture of it and, if asked for, its sound."""

    def __init__(
        self, ensemble: Ensemble, instrument: str | int | None, wav: bool, font: PathLike | None
    ) -> None:
        scores.symusic()
        self.programs = _programs(ensemble, instrument)
        """For those parts whose instrument the user has chosen."""
        self._sounds = wav or font is not None
        self._soundfont = audio.chosen_soundfont(font) if self._sounds else None

    def write(self, content: bytes, picture: Tensor, path: Path) -> None:
        with written_aside(path) as aside:
            aside.write_bytes(content)
        save_result(picture, path.with_suffix(".png"), SAMPLE)
        if self._sounds:
            audio.render(path, path.with_suffix(".wav"), self._soundfont)


def _programs(ensemble: Ensemble, instrument: str | int | None) -> dict[int, int]:
    """From "guitar", for all pitched parts; or "Melody=flute, Bass=cello", for those."""
    found: dict[int, int] = {}
    choices = [] if instrument is None else str(instrument).split(",")
    for choice in sorted(choices, key=lambda choice: "=" in choice):
        name, _, sound = choice.rpartition("=")
        parts = [ensemble.number(name)] if name else ensemble.pitched
        found |= dict.fromkeys(parts, scores.program_of(sound))
    return found
