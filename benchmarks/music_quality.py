"""The music that a fixed time on one thread gives; its speed; and chord recognition.

    python benchmarks/music_quality.py DATA... --out FOLDER [--seconds 600] [KEY=VALUE ...]

Each dataset holds train/ and test/. The recipe runs through the command line, unless FOLDER has
that run already. Samples follow the chords of test songs, with no scale forced.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from running import table, train

import impasto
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
from impasto.models.music import metrics
from impasto.models.music.model import Music

SAMPLES, BARS = 192, 8


def measure(run: Path, data: Path, samples: int = SAMPLES) -> list[dict[str, float]]:
    """The scores of the model, and of the real bars that have the same chords."""
    result = impasto.evaluate(run, data, n=samples, device="cpu")
    return [result["metrics"], {k: v["of_real_music"] for k, v in result["methods"].items()}]


def windows(model: Music, folder: Path) -> tuple[Notes, np.ndarray]:
    """The notes of up to 2,000 windows of a folder's songs, and the tones of their chords."""
    data = Songs.settings_of(model.spec)["data"] | {"parts": "auto", "holdout": 0}
    settings, parts = MidiSettings(**data), model.ensemble.parts
    corpus, _ = gather(list_songs([folder]), settings, with_melody=False, parts=parts)
    batches = list(batches_of(PartRolls(corpus, corpus.train, settings, parts), 2000))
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


def likeness(one: Notes, other: Notes, bar: int) -> float:
    """The areas shared by the histograms of pitch, of place in the bar and of length, summed."""
    columns = ((n[:, PITCH], n[:, ONSET] % bar, n[:, LENGTH]) for n in (one, other))
    return sum(map(metrics.shared_area, *columns))


def continuations(model: Music, folder: Path, out: Path) -> dict[str, float]:
    """How often eight more bars are more like their own first eight than like another song's.

    Each song gives two beginnings, at a third and at two thirds of its longest passage.
    """
    ensemble, size, pairs = model.ensemble, BARS * model.bar, []

    def read(path: Path) -> tuple[Notes, range]:
        _, song = read_one(path, pedal=False, melody="auto", drums=True)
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
        options = {"mode": "continue", "bars": BARS, "overwrite": True}
        (result,) = impasto.inpaint(model, source, out=out / str(index), **options)
        made.append(cut(read(result)[0], size))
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


def report(run: Path, data: Path) -> None:
    model, (ours, real) = impasto.load(run, device="cpu"), measure(run, data)
    (held_out, tones), (trained, _) = (windows(model, data / name) for name in ("test", "train"))
    parts = model.ensemble.parts
    others = [metrics.of_parts(n, held_out, parts) for n in (trained, by_rule(model, tones))]
    print(f"{data.name}: {impasto.Run(run).step:,} steps\n")
    table(
        ["Score", "Model", "Test songs", "Training songs", "By rule"],
        (
            [name, *(f"{own[name]:.3f}" if name in own else "" for own in (ours, real, *others))]
            for name in ours
        ),
    )
    times = []
    for _ in range(5):
        start = time.perf_counter()
        model.compose(1, chords="C G/B Am7 F", bars=BARS)
        times.append(time.perf_counter() - start)
    print(f"Eight bars take {np.median(times):.2f} s.")
    print("Nearer their own beginning:", continuations(model, data / "test", run / "continued"))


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
    runs = {options.out / data.name: data for data in datasets}
    with ThreadPoolExecutor(2) as pool:
        new = [run for run in runs if not run.exists()]
        list(pool.map(lambda run: train("music", runs[run], run, *more), new))
    for run, data in runs.items():
        report(run, data)
        if any(data.glob("*/*/chord_midi.txt")):
            print(agreement(data))


if __name__ == "__main__":
    main()
