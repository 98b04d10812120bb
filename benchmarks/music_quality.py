"""The tunes and parts that a fixed time on one thread gives; and chord recognition.

    python benchmarks/music_quality.py DATA... --out FOLDER [--seconds 600] [KEY=VALUE ...]

Each dataset holds train/ and test/. The recipe runs through the command line, unless FOLDER has
that run already. Samples follow the chords of test songs, with no scale forced.
"""

import argparse
import random
from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from running import seconds_of, table, train
from trials import IS_REHEARSAL, scored

import impasto
from impasto.data.midi.bars import BarLines
from impasto.data.midi.batches import PartRolls, planes_of
from impasto.data.midi.chords import flags
from impasto.data.midi.gathering import gather
from impasto.data.midi.kind import Songs
from impasto.data.midi.parts import notes_by_part
from impasto.data.midi.pieces import Piece
from impasto.data.midi.rolls import LENGTH, ONSET, PART, PITCH, Notes, from_planes, in_full
from impasto.data.midi.settings import MidiSettings
from impasto.data.midi.song_files import list_songs, read_one
from impasto.evaluation.evaluator import batches_of
from impasto.models.music import metrics, tune_measures
from impasto.models.music.corpus_songs import songs_of
from impasto.models.music.model import Music

SAMPLES, BARS = 8 if IS_REHEARSAL else 96, 8
TUNES = {"model": "Model", "real": "Test songs", "chain": "Markov chain"}
TUNE_COLUMNS = "Steps", "Leaps", "Range", "Repeated rhythms", "End long", "Copied"


def rolls_of(model: Music, folder: Path) -> PartRolls:
    data = Songs.settings_of(model.spec)["data"] | {"parts": "auto", "holdout": 0}
    settings, parts = MidiSettings(**data), model.ensemble.parts
    corpus, _ = gather(list_songs([folder]), settings, with_melody=False, parts=parts)
    return PartRolls(corpus, corpus.train, settings, parts)


def windows(model: Music, rolls: PartRolls) -> tuple[Notes, np.ndarray]:
    """The notes of up to 2,000 windows, and the tones of their chords."""
    batches = list(batches_of(rolls, 2000))
    notes = [from_planes(one, model.pitches) for b in batches for one in planes_of(b).numpy()]
    return np.vstack(notes), np.vstack([b["chords"][..., 12:24].numpy() > 0 for b in batches])


def by_rule(model: Music, tones: np.ndarray) -> Notes:
    """The baseline: on each beat, each part plays a tone of the chord near its usual pitch."""
    pick, notes = np.random.default_rng(0), []
    for chord in tones[:SAMPLES, ::4].reshape(-1, 12):
        for number, part in enumerate(model.ensemble.parts):
            near = [p for p in range(part.pitch - 9, part.pitch + 10) if chord[p % 12]]
            notes += [(0, pick.choice(near), 4, number)] if near else []
    return in_full(np.array(notes))


def by_markov_chain(model: Music, rolls: PartRolls) -> dict[str, float]:
    """The baseline of tunes: each pitch, and each length with its rest, follows from the last."""
    known = [song.tune for song in songs_of(rolls.corpus, rolls.starts, model.ensemble)]
    pitches, times = defaultdict(list), defaultdict(list)
    for tune in known:
        gaps = np.diff(tune[:, ONSET]).clip(max=model.bar).tolist()
        notes = zip(
            tune[:, PITCH].tolist(), zip(tune[:, LENGTH].tolist(), gaps, strict=False), strict=False
        )
        for (pitch, time), (next_pitch, next_time) in pairwise(notes):
            pitches[pitch].append(next_pitch)
            times[time].append(next_time)
    pick, tunes = random.Random(0), []
    firsts = [[own for row in chain.values() for own in row] for chain in (pitches, times)]
    for _ in range(SAMPLES):
        rows, onset, (pitch, time) = [], 0, map(pick.choice, firsts)
        while onset < tune_measures.BARS * model.bar:
            rows.append((onset, pitch, time[0]))
            onset += time[1]
            pitch = pick.choice(pitches[pitch] or firsts[0])
            time = pick.choice(times[time] or firsts[1])
        tunes.append(np.array(rows))
    scores = tune_measures.measures(tune_measures.Tune.of(tune, model.bar) for tune in tunes)
    return scores | {"tune_copied": tune_measures.copied(tunes, known)}


def likeness(one: Notes, other: Notes, bar: int) -> float:
    """The areas shared by the histograms of pitch, of place in the bar and of length, summed."""
    columns = ((n[:, PITCH], n[:, ONSET] % bar, n[:, LENGTH]) for n in (one, other))
    return sum(map(metrics.shared_area, *columns))


def continuations(model: Music, folder: Path, out: Path) -> dict[str, float]:
    """How often eight more bars are more like their own first eight than like another song's.

    Each song gives two beginnings, at a third and at two thirds of its longest passage.
    """
    ensemble, size, pairs = model.ensemble, BARS * model.bar, []

    def read(path: Path, bar_lines: BarLines = "auto") -> tuple[Notes, range]:
        _, song = read_one(path, pedal=False, melody="auto", drums=True, bar_lines=bar_lines)
        passages = [p.steps for p in song.passages(model.metre) if not p.other]
        return notes_by_part(song, ensemble.parts), max(passages, key=len, default=range(0))

    def cut(notes: Notes, start: int) -> Notes:
        inside = notes[(notes[:, ONSET] >= start) & (notes[:, ONSET] < start + size)]
        inside[:, ONSET] -= start
        return inside

    for number, path in enumerate(sorted(folder.rglob("*.mid"))):
        notes, steps = read(path)
        spare = len(steps) // model.bar - 2 * BARS
        for third in (1, 2) if spare >= 0 else ():
            start = steps.start + spare * third // 3 * model.bar
            pairs.append((number, cut(notes, start), cut(notes, start + size)))
    pairs = [pair for pair in pairs if pair[1][:, ONSET].max(initial=0) >= size - model.bar]
    blank, made = Piece(in_full(np.zeros((0, 3))), ensemble.parts, model.metre, BARS, range(0)), []
    for index, (_, first, _) in enumerate(pairs):
        replace(blank, notes=first).save(source := out / f"{index}.mid")
        options = {"mode": "continue", "bars": BARS, "bar_lines": "written", "overwrite": True}
        (result,) = impasto.inpaint(model, source, out=out / str(index), **options)
        made.append(cut(read(result, "written")[0], size))
    kinds = {
        "model": made,
        "real": [second for *_, second in pairs],
        "unprompted": [piece.notes for piece in model.compose(len(pairs), bars=BARS)],
    }

    def share(seconds: list[Notes]) -> float:
        def like(first: Notes, second: Notes) -> float:
            pitched = (n[np.isin(n[:, PART], ensemble.pitched)] for n in (first, second))
            return likeness(*pitched, model.bar)

        wins = [
            like(own, second) > like(other, second)
            for (song, own, _), second in zip(pairs, seconds, strict=True)
            for other_song, other, _ in pairs
            if other_song != song
        ]
        return float(np.mean(wins))

    return {name: share(seconds) for name, seconds in kinds.items()} | {"beginnings": len(pairs)}


def agreement(data: Path) -> str:
    """With POP909's own chord files, over the sixteenths that have a chord in them."""
    pairs = []
    for path in sorted(data.glob("*/*/*.mid")):
        _, song = read_one(path, pedal=False, melody="auto")
        written, song.written_chords = song.chords(), None
        pairs.append(np.stack([written, song.chords()])[:, written[:, 1] > 0])
    written, found = np.concatenate(pairs, 1)
    same = written == found
    thirds = [flags(c[:, 1])[np.arange(len(c)), (c[:, 0] + 3) % 12] for c in (written, found)]
    kind = same[:, 0] & (thirds[0] == thirds[1])
    return (
        f"Recognised chords agree in the root {same[:, 0].mean():.1%} of the time, in root and "
        f"third {kind.mean():.1%}, and in all tones and the bass {same.all(1).mean():.1%}."
    )


def measured(run: Path, data: Path) -> dict[str, Any]:
    """Each source's scores: the model's, those of real music, and the baselines'."""
    model = impasto.load(run, device="cpu")
    result = impasto.evaluate(run, data, n=SAMPLES, device="cpu")
    held_out, trained = (rolls_of(model, data / name) for name in ("test", "train"))
    (real, tones), parts = windows(model, held_out), model.ensemble.parts
    seconds = [seconds_of(lambda: model.compose(1, chords="C G Am F", bars=BARS)) for _ in range(5)]
    return {
        "model": result["metrics"],
        "real": {name: method["of_real_music"] for name, method in result["methods"].items()},
        "trained": metrics.of_parts(windows(model, trained)[0], real, parts),
        "rule": metrics.of_parts(by_rule(model, tones), real, parts),
        "chain": by_markov_chain(model, trained),
        "parts": {part.name: list(metrics.histograms_of(part)) for part in parts},
        "continued": continuations(model, data / "test", run / "continued"),
        "seconds": float(np.median(seconds)),
    }


def report(results: dict[str, Any]) -> None:
    columns = dict(zip(TUNE_COLUMNS, (*tune_measures.NAMES, "tune_copied"), strict=True))
    table(
        ["Data", "Tunes", *columns],
        (
            [data, title, *(format(own[source][name], _form(name)) for name in columns.values())]
            for data, own in results.items()
            for source, title in TUNES.items()
            if "tune_copied" in own["model"]
        ),
    )
    table(
        ["Data", "Part", "Model", "Training songs", "By rule"],
        (
            [data, part.title(), *(_areas(own[key], names) for key in ("model", "trained", "rule"))]
            for data, own in results.items()
            for part, names in own["parts"].items()
        ),
    )
    table(
        ["Data", "Onsets in the chord", "Continuations that fit", "Seconds for eight bars"],
        (
            [
                data,
                "{:.1%} (real {:.1%})".format(
                    *(own[k]["onsets_in_chord"] for k in ("model", "real"))
                ),
                "{model:.0%} (real {real:.0%}, new {unprompted:.0%})".format(**own["continued"]),
                f"{own['seconds']:.1f}",
            ]
            for data, own in results.items()
        ),
    )


def _form(name: str) -> str:
    return ".0f" if name == "tune_range" else ".0%"


def _areas(scores: dict[str, float], names: list[str]) -> str:
    return " / ".join(f"{scores[name]:.2f}" for name in names if name in scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="+", help="datasets, and then any settings")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    datasets = [Path(word) for word in options.words if "=" not in word]
    more = options.seconds, options.seed, *(word for word in options.words if "=" in word)
    results = {}
    for data in datasets:
        train("music", data, run := options.out / data.name, *more)
        results[data.name] = scored(run, partial(measured, run, data))
    report(results)
    for data in datasets:
        if any(data.glob("*/*/chord_midi.txt")):
            print(agreement(data))


if __name__ == "__main__":
    main()
