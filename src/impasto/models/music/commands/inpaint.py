"""`inpaint` for a model of music: redoing, adding to or continuing a MIDI file."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.notices import warn
from impasto.core.progress import with_progress
from impasto.core.seeds import derive_seed
from impasto.data.midi import scores
from impasto.data.midi.bars import BarLines
from impasto.data.midi.pieces import Piece
from impasto.data.midi.rolls import PART
from impasto.data.pixels.inputs import png_names
from impasto.data.sources import Folder
from impasto.inference.results.jobs import ResultJob, hash_of_file, resumable
from impasto.models.music.commands.drawing import drawn_takes, kept_notes
from impasto.models.music.commands.editing import edited
from impasto.models.music.commands.inputs import Reader, Source
from impasto.models.music.commands.placing import changes_for
from impasto.models.music.commands.plans import USUAL_BARS, Bars, Plan, checked_mode, plan_for
from impasto.models.music.commands.ranges import clear_of_singer, pitches_to_draw, playable
from impasto.models.music.commands.writing import Writer
from impasto.models.music.ensemble import Names, names_in
from impasto.models.music.model import Music
from impasto.models.music.request import Request
from impasto.storage.outputs import PathLike

_MOST_TAKES = 1000


@resumable
def inpaint(
    model: Music,
    source: Path,
    job: ResultJob,
    *,
    seed: int,
    n: int = 1,
    bars: Bars = None,
    mode: str | None = None,
    track: Names = None,
    chords_from: PathLike | None = None,
    melody_track: str | None = None,
    bar_lines: BarLines = "auto",
    instrument: str | int | None = None,
    wav: bool = False,
    soundfont: PathLike | None = None,
    **options: Any,
) -> list[Path]:
    """Write `n` edited copies of a MIDI file, or of each one in a folder."""
    writer = Writer(model.ensemble, instrument, wav, soundfont)
    reader = Reader(model, melody_track, bar_lines)
    names = names_in(track)
    mode = checked_mode(mode, bars, names, model.ensemble.accompanies)
    if not 1 <= n <= _MOST_TAKES:
        raise UserError(f"Cannot make {n:,} takes. Ask for 1 to {_MOST_TAKES:,}.")
    options = reader.with_files_read(options, chords_from, by_bar=mode != "continue")
    if mode == "continue" and bars is None and isinstance(options.get("chords"), str):
        wishes = model.sampling_and_wishes(options)[1]
        typed = len(Request(model.ensemble, model.metre, **wishes).lines()["chords"]) // model.bar
        bars = max(USUAL_BARS, typed)
    targets = _targets(source, job, n)
    job.spare_inputs(path for paths in targets.values() for path in paths)

    def key(file: Path) -> tuple[str, str, str]:
        content = hash_of_file(file) if file.is_file() and os.access(file, os.R_OK) else ""
        return targets[file][0].name, file.relative_to(source).as_posix(), content

    for file in job.unfinished(with_progress(list(targets), "Inpainting"), key):
        try:
            song = reader.read(file, needs_melody=model.ensemble.accompanies)
            plan = plan_for(song, model.ensemble, mode, bars, names, writer.programs)
            _require_use_of_instruments(model, plan, writer)
            takes = _takes(model, song, plan, writer, n, derive_seed(seed, file.name), options)
            for target, (content, piece, picture) in zip(targets[file], takes, strict=True):
                writer.write(content, picture, target, job)
                writer.announce(target, piece)
        except UserError as error:
            if file == source:
                raise
            warn(f"skipping {file}. {error}")
    if not job.paths:
        raise UserError(f"No MIDI file in {source} can be used. Name one that can.")
    return job.paths


def _require_use_of_instruments(model: Music, plan: Plan, writer: Writer) -> None:
    if writer.programs and not writer.programs.keys() & plan.plays.keys():
        drawn = ", ".join(model.ensemble.parts[part].name for part in plan.plays)
        raise UserError(
            f"--instrument is for no part that is written here: {drawn}. Leave it out, or choose "
            "the part with --track."
        )


def _takes(
    model: Music,
    source: Source,
    plan: Plan,
    writer: Writer,
    n: int,
    seed: int,
    options: Mapping[str, Any],
) -> Iterator[tuple[bytes, Piece, Tensor]]:
    """The bytes of each new file, what is new in it, and its picture."""
    parts, file, song = model.ensemble.parts, source.path, source.song
    kept = np.vstack([kept_notes(model, source, plan), source.accompanied])
    bars = [*song.bars, *(bar for bar in plan.passages[-1].bars if bar.start >= song.steps)]
    lines = [*(bar.start for bar in bars), len(plan.wanted)]
    pitches = pitches_to_draw(model.pitches, writer.programs)
    added = {
        n: parts[n].program
        for n in plan.plays
        if n not in source.parts and model.ensemble.learned_parts
    }
    for drawn in drawn_takes(model, source, plan, n, seed, options):
        new = playable(drawn.notes, parts, added | writer.programs)
        if model.ensemble.has_tune:
            new = clear_of_singer(new, kept[kept[:, PART] == model.ensemble.lead], drawn.notes)
        try:
            changes = changes_for(model, source, plan, new, writer.programs, drawn.marks)
            content = edited(file.read_bytes(), changes)
        except scores.Unusable as error:
            raise UserError(
                f"Cannot use {file}: {error}. Save it again from a sequencer."
            ) from error
        piece = Piece(
            new, parts, plan.passages[0].metre, len(bars), pitches, drawn.chords, drawn.marks
        )
        yield content, piece, piece.picture(kept, lines)


def _targets(source: Path, job: ResultJob, takes: int) -> dict[Path, Sequence[Path]]:
    """The results' paths for each input: STEM.mid; or, for several takes, STEM-0.mid and so on."""
    root, names = source.parent, [source.name]
    if source.is_dir():
        root = source
        entries = sorted(Folder(root).entries())
        names = [entry.name for entry in entries if entry.name.lower().endswith(scores.SUFFIXES)]
        written = {path.resolve() for path in job.files()}  # if --out lies within the input
        names = [name for name in names if (root / name).resolve() not in written]
    endings = [f"-{take}" for take in range(takes)] if takes > 1 else [""]
    targets: dict[Path, Sequence[Path]] = {
        root / name: [job.folder / f"{png.removesuffix('.png')}{ending}.mid" for ending in endings]
        for name, png in zip(names, png_names(names), strict=True)
    }
    results = {path.resolve() for paths in targets.values() for path in paths}
    if clashes := {path.resolve() for path in targets} & results:
        raise UserError(f"A result would replace the input {min(clashes)}. Choose another --out.")
    return targets
