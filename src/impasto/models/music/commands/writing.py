"""The files that music is written to."""

from pathlib import Path

from torch import Tensor

from impasto.core.notices import notice
from impasto.data.midi.instruments import program_of
from impasto.data.midi.pieces import Piece
from impasto.inference.results.jobs import ResultJob
from impasto.io.writing.pictures import SAMPLE, save_result
from impasto.models.music.by_part import by_part
from impasto.models.music.commands import audio
from impasto.models.music.ensemble import Ensemble
from impasto.storage.atomic import written_aside
from impasto.storage.outputs import PathLike


class Writer:
    """Writes a MIDI file, a picture of it and, if asked for, its sound."""

    def __init__(
        self, ensemble: Ensemble, instrument: str | int | None, wav: bool, font: PathLike | None
    ) -> None:
        for_all, self.singled_out = by_part(ensemble, instrument, program_of, ensemble.pitched)
        self.programs = for_all | self.singled_out
        """The program of each part whose instrument the user has chosen."""
        self._chords: str | None = None
        self._sounds = wav or font is not None
        self._soundfont = audio.chosen_soundfont(font) if self._sounds else None

    def write(
        self, content: bytes, picture: Tensor, path: Path, job: ResultJob, loop: float | None = None
    ) -> None:
        """`loop` are the seconds after which the music starts again, if it does."""
        with written_aside(path) as aside:
            aside.write_bytes(content)
        save_result(picture, path.with_suffix(".png"), SAMPLE)
        companions = [path.with_suffix(".png")]
        if self._sounds:
            companions.append(path.with_suffix(".wav"))
            audio.render(path, companions[-1], self._soundfont, loop)
        job.add(path, *companions)

    def announce(self, path: Path, piece: Piece) -> None:
        """Print the chords that a result follows, unless they are those of the one before."""
        if piece.chords and piece.chords != self._chords:
            key = f", in {piece.key}" if piece.key else ""
            notice(f'{path.name}{key}: --chords "{piece.chords}"')
        self._chords = piece.chords
