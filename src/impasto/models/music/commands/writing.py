"""The files that music is written to."""

from pathlib import Path

from torch import Tensor

from impasto.data.midi.instruments import program_of
from impasto.inference.results.jobs import ResultJob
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
        for_all, self.singled_out = _programs(ensemble, instrument)
        self.programs = for_all | self.singled_out
        """The program of each part whose instrument the user has chosen."""
        self._sounds = wav or font is not None
        self._soundfont = audio.chosen_soundfont(font) if self._sounds else None

    def write(self, content: bytes, picture: Tensor, path: Path, job: ResultJob) -> None:
        with written_aside(path) as aside:
            aside.write_bytes(content)
        save_result(picture, path.with_suffix(".png"), SAMPLE)
        companions = [path.with_suffix(".png")]
        if self._sounds:
            companions.append(path.with_suffix(".wav"))
            audio.render(path, companions[-1], self._soundfont)
        job.add(path, *companions)


def _programs(
    ensemble: Ensemble, instrument: str | int | None
) -> tuple[dict[int, int], dict[int, int]]:
    """Programs by part: for all pitched ones, from "guitar"; and from "Melody=flute,Bass=cello"."""
    for_all, singled_out = {}, {}
    choices = [] if instrument is None else str(instrument).split(",")
    for choice in choices:
        name, _, sound = choice.rpartition("=")
        if name:
            singled_out[ensemble.number(name)] = program_of(sound)
        else:
            for_all = dict.fromkeys(ensemble.pitched, program_of(sound))
    return for_all, singled_out
