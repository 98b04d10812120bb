"""`inpaint` for a model of music: new notes in a MIDI file, on a track of their own."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from impasto.core.errors import UserError, listed, suggestion
from impasto.core.notices import notice, warn
from impasto.core.progress import with_progress
from impasto.core.seeds import derive_seed
from impasto.data.midi import scores
from impasto.data.midi.notes import Struck
from impasto.data.midi.rolls import Notes, beyond, to_notes, to_roll, top_line
from impasto.data.midi.songs import Passage, Song
from impasto.data.pixels.inputs import png_names
from impasto.data.sources import Folder
from impasto.models.music.commands.editing import edited
from impasto.models.music.commands.inputs import Reader
from impasto.models.music.commands.sample import Writer
from impasto.models.music.model import Music
from impasto.models.music.request import Request
from impasto.models.music.roll_pictures import draw_roll
from impasto.storage.outputs import PathLike

_TRACKS = {"redo": "Redone", "accompany": "Accompaniment", "melody": "New melody", "add": "Added"}


def inpaint(
    model: Music,
    source: Path,
    folder: Path,
    *,
    seed: int,
    bars: str | int | Sequence[int] | None = None,
    mode: str | None = None,
    chords_from: PathLike | None = None,
    melody_track: str | None = None,
    instrument: str | int = "piano",
    wav: bool = False,
    soundfont: PathLike | None = None,
    **options: Any,
) -> list[Path]:
    writer, mode = Writer(instrument, wav, soundfont), _mode(model, mode, bars)
    chosen = None if bars is None else parse_bars(bars)
    reader = Reader(model, melody_track)
    options = reader.with_files_read(options, chords_from, by_bar=True)
    paths = []
    for file, target in with_progress(list(_targets(source, folder).items()), "Inpainting"):
        own = {**options, "seed": derive_seed(seed, file.name)}
        try:
            writer.write(*_rewritten(reader, file, chosen, mode, writer.program, own), target)
            paths.append(target)
        except UserError as error:
            if file == source:
                raise
            warn(f"skipping {file}. {error}")
    if not paths:
        raise UserError(f"No MIDI file in {source} can be used. Name one that can.")
    return paths


def _rewritten(
    reader: Reader,
    file: Path,
    chosen: Sequence[range] | None,
    mode: str,
    program: int,
    options: Mapping[str, Any],
) -> tuple[bytes, torch.Tensor]:
    """Inpaint one file. Returns the new file's bytes, and its picture."""
    model, (score, song, passages) = reader.model, reader.read(file)
    if reader.accompanies:
        reader.require_melody(score, song, file)
    wanted = _wanted_steps(song, passages, chosen, file)
    kept, new = _new_notes(reader, song, passages, wanted, mode, options)
    if not len(new):
        warn(f"the model found no notes to add to {file}. Try another --seed.")
    removed = _removed(reader, score, song, wanted) if mode == "redo" else {}
    ticks = song.ticks.astype(int).tolist()
    timed = [(ticks[onset], pitch, ticks[onset + length]) for onset, pitch, length in new.tolist()]
    try:
        content = edited(file.read_bytes(), removed, _TRACKS[mode], timed, program)
    except scores.Unusable as error:
        raise UserError(f"Cannot use {file}: {error}. Save it again from a sequencer.") from error
    rolls = [to_roll(notes, 0, song.steps, model.pitches) for notes in (new, kept)]
    return content, draw_roll(rolls[0], model.pitches.start, model.bar, rolls[1])


def parse_bars(bars: str | int | Sequence[int]) -> list[range]:
    """ "3-4,7", which counts from 1 as a sequencer does, as ranges that count from 0."""
    text = ",".join(map(str, bars)) if isinstance(bars, list | tuple | range) else str(bars)
    words = re.sub(r"\s*(?:-|–|\.\.)\s*", "-", text).replace(",", " ").split()  # noqa: RUF001
    matches = [re.fullmatch(r"([1-9][0-9]{0,5})(?:-([0-9]{1,6}))?", word) for word in words]
    ranges = [range(int(m[1]) - 1, int(m[2] or m[1])) if m else range(0) for m in matches]
    if not ranges or not all(ranges):
        raise UserError(f"Cannot read {text!r} as bars. Count from 1, as in 5, 3-4 or 1-2,7.")
    return ranges


def _mode(model: Music, mode: str | None, bars: object) -> str:
    if mode in (None, "redo") and bars is None:
        raise UserError(
            "Say what to do: --bars 3-4 redoes those; or --mode accompany, melody or add."
        )
    if mode is not None and mode not in _TRACKS:
        raise UserError(
            f"There is no mode {mode!r}.{suggestion(mode, _TRACKS)} "
            f"Choose from {', '.join(_TRACKS)}."
        )
    if mode == "melody" and "melody" in model.conditioner.given:
        raise UserError(
            "This model only accompanies, so it cannot write a melody. Train one without melody in "
            "its condition."
        )
    return mode or "redo"


def _targets(source: Path, folder: Path) -> dict[Path, Path]:
    names, root = [source.name], source.parent
    if source.is_dir():
        entries = sorted(Folder(root := source).entries())
        names = [entry.name for entry in entries if entry.name.lower().endswith(scores.SUFFIXES)]
    pairs = zip(names, png_names(names), strict=True)
    targets = {root / name: (folder / png).with_suffix(".mid") for name, png in pairs}
    if clashes := {path.resolve() for path in targets} & {t.resolve() for t in targets.values()}:
        raise UserError(f"A result would replace the input {min(clashes)}. Choose another --out.")
    return targets


def _wanted_steps(
    song: Song, passages: Sequence[Passage], chosen: Sequence[range] | None, file: Path
) -> NDArray[np.bool_]:
    usable = {p.first + number: bar for p in passages for number, bar in enumerate(p.bars)}
    if chosen and (last := max(bars[-1] for bars in chosen)) >= len(song.bars):
        raise UserError(f"{file} has no bar {last + 1}. Choose among 1 to {len(song.bars)}.")
    numbers = list(usable) if chosen is None else [number for bars in chosen for number in bars]
    if others := [str(number + 1) for number in numbers if number not in usable]:
        raise UserError(f"In {file}, bar {listed(others)} is in another metre. Choose other bars.")
    wanted = np.zeros(song.steps, bool)
    for number in numbers:
        wanted[usable[number].start :][: usable[number].steps] = True
    return wanted


def _removed(
    reader: Reader, score: scores.Score, song: Song, wanted: NDArray[np.bool_]
) -> dict[Struck, list[bool]]:
    """The notes that begin in the wanted steps, if the model could have drawn them."""
    fates = defaultdict(list)
    for number, track in enumerate(scores.pitched(score)):
        is_drawn = not (reader.accompanies and number in song.melody)
        for note, step in zip(track.notes, song.onsets_by_track[number], strict=True):
            goes = is_drawn and wanted[step] and note.pitch in reader.model.pitches
            fates[note.time, note.pitch, note.velocity].append(bool(goes))
    return fates


def _new_notes(
    reader: Reader,
    song: Song,
    passages: Sequence[Passage],
    wanted: NDArray[np.bool_],
    mode: str,
    options: Mapping[str, Any],
) -> tuple[Notes, Notes]:
    """Draw notes, and return the kept and the new. Conditions not given come from the song."""
    model, given, drawn = reader.model, reader.model.conditioner.given, reader.drawn_part(song)
    melody = song.part(melody=True) if reader.accompanies else song.notes[:0]
    kept = drawn[~wanted[drawn[:, 0]]] if mode == "redo" else drawn
    roll, tune = (to_roll(notes, 0, song.steps, model.pitches) for notes in (kept, melody))
    free = ~(roll.any(0) | tune.any(0)) & wanted[:, None]
    if mode == "melody" or (mode == "accompany" and "melody" not in given):
        free &= beyond(roll, above=mode == "melody")

    typed = ("chords", "texture", "melody", "rhythm", "scale")
    lines = Request(model.spec, **{k: v for k, v in options.items() if k in typed}).lines()
    chords = None
    if "chords" in given or options.get("scale") == "chords":
        chords = torch.from_numpy(song.chords())
        if "chords" not in lines:
            notice("Following the file's own chords. --chords gives others.")
    # What is typed goes to the bars that are worked on, one after another, and not to a pickup.
    counted = wanted.copy()
    if song.notes[0, 0] >= model.bar // 2 and wanted[: 2 * model.bar].all():
        counted[: model.bar] = False
    places, found = torch.from_numpy(counted.cumsum() - 1), [kept[:0, :3]]
    for passage in passages:
        here, own = slice(passage.steps.start, passage.steps.stop), dict(options)
        for name, line in lines.items():
            steps = places[here] if isinstance(options[name], str) else torch.tensor(passage.steps)
            own[name] = _along(name, line, steps, model.bar)
        if chords is not None:
            is_given = torch.from_numpy(counted[here, None] & ("chords" in lines))
            asked = own["chords"] if "chords" in lines else 0
            own["chords"] = torch.where(is_given, asked, chords[here])
        if len(melody) and "melody" not in lines:
            own["melody"] = torch.from_numpy(tune[:, here])
        result = model.inpaint(torch.from_numpy(roll[:, here]), torch.from_numpy(free[here]), **own)
        notes = to_notes((result.numpy() > 0.5) & free[here], model.pitches.start)
        notes[:, 0] += here.start
        found.append(top_line(notes) if mode == "melody" else notes)
    return np.vstack([kept, melody]), np.vstack(found)


def _along(name: str, line: torch.Tensor, steps: torch.Tensor, bar: int) -> Any:
    """A line of `Request.lines` at these steps, round and round, as the model takes it."""
    taken = line[steps % len(line)]
    if name == "rhythm":
        bars = (own.tolist() for own in taken.split(bar))
        return " ".join("".join("?" if n < 0 else str(n) for n in counts) for counts in bars)
    return taken if name == "chords" else taken.transpose(0, 1)
