"""The files that music is written to."""

from pathlib import Path

from torch import Tensor

from impasto.data.midi import scores
from impasto.data.midi.instruments import program_of
from impasto.inference.results.jobs import Job
from impasto.io.writing.pictures import SAMPLE, save_result
from impasto.models.music.commands import audio
from impasto.models.music.ensemble import Ensemble
from impasto.storage.atomic import written_aside
from impasto.storage.outputs import PathLike


class Writer:
    """Writes a MIDI file, a picture of it and, if asked for, its sound."""

    def __init__(
        self, ensemble: Ensemble, instrument: str | int | None, wav: bool, font: PathLike | None
    ) -> None:
        scores.symusic()
        self.programs = _programs(ensemble, instrument)
        """For those parts whose instrument the user has chosen."""
        self.named = _programs(ensemble, instrument, for_all=False)
        """For those that the user has singled out, as in Melody=flute."""
        self._sounds = wav or font is not None
        self._soundfont = audio.chosen_soundfont(font) if self._sounds else None

    def write(self, content: bytes, picture: Tensor, path: Path, job: Job) -> None:
        with written_aside(path) as aside:
            aside.write_bytes(content)
        save_result(picture, path.with_suffix(".png"), SAMPLE)
        companions = [path.with_suffix(".png")]
        if self._sounds:
            companions.append(path.with_suffix(".wav"))
            audio.render(path, companions[-1], self._soundfont)
        job.add(path, *companions)


def _programs(
    ensemble: Ensemble, instrument: str | int | None, *, for_all: bool = True
) -> dict[int, int]:
    """From "guitar", for all pitched parts; or "Melody=flute, Bass=cello", for those."""
    found: dict[int, int] = {}
    choices = [] if instrument is None else str(instrument).split(",")
    for choice in sorted(choices, key=lambda choice: "=" in choice):
        name, _, sound = choice.rpartition("=")
        if name:
            found[ensemble.number(name)] = program_of(sound)
        elif for_all:
            found |= dict.fromkeys(ensemble.pitched, program_of(sound))
    return found
