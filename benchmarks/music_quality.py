"""The music that a fixed time on one thread gives; its speed; and chord recognition.

    python benchmarks/music_quality.py POP909 NOTTINGHAM --out FOLDER [KEY=VALUE ...]

Each dataset holds train/ and test/. The recipe runs through the command line. Samples follow the
chords of test songs, with no scale forced, and are measured as the model gives them.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from running import table, train

import impasto
from impasto.data.midi.chords import flags
from impasto.data.midi.corpus import gather
from impasto.data.midi.rolls import to_roll
from impasto.data.midi.settings import MidiSettings
from impasto.data.midi.song_files import list_songs, read_one
from impasto.models.music import metrics

SAMPLES = 96


def measure(run: Path, data: Path, samples: int = SAMPLES) -> list[dict[str, float]]:
    """The model, and the real bars that have the same chords."""
    model = impasto.load(run, device="cpu")
    corpus, _ = gather(list_songs([data / "test"]), MidiSettings(holdout=0), with_melody=False)
    notes, steps = corpus.notes.astype(int), model.spec.height
    everything = np.stack([to_roll(notes, start, steps, model.pitches) for start in corpus.train])
    chosen = np.linspace(0, len(everything) - 1, samples).astype(int)
    chords = np.stack([corpus.chords[s : s + steps] for s in corpus.train[chosen]]).astype(int)
    drawn = [model.sample(1, chords=own, seed=seed) for seed, own in enumerate(chords)]
    wanted = flags(chords[..., 1])
    return [
        {
            "cells on": metrics.cells_on(rolls),
            "onsets in the chord": metrics.onsets_in_chord(rolls, wanted, model.pitches.start),
            "sustains without an onset": metrics.sustains_without_onset(rolls),
            **metrics.overlaps(rolls, everything, model.bar),
        }
        for rolls in (torch.cat(drawn).numpy() > 0.5, everything[chosen])
    ]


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs=2)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--seconds", type=float, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.out.mkdir(parents=True)
    torch.set_num_threads(1)
    runs = {options.out / data.name: data for data in options.datasets}
    with ThreadPoolExecutor(2) as pool:
        more = options.seconds, options.seed, *options.settings
        list(pool.map(lambda run: train("music", runs[run], run, *more), runs))
    rows = []
    for run, data in runs.items():
        names = [data.name, impasto.Run(run).step], [f"{data.name}, real", ""]
        for name, scores in zip(names, measure(run, data), strict=True):
            rows.append([*name, *(f"{value:.3f}" for value in scores.values())])
    table(["Run", "Steps", *map(str.capitalize, scores)], rows)

    model, times = impasto.load(next(iter(runs)), device="cpu"), []
    for _ in range(5):
        start = time.perf_counter()
        model.sample(1, chords="C G/B Am7 F", bars=8)
        times.append(time.perf_counter() - start)
    print(f"\nEight bars take {np.median(times):.2f} s.", agreement(options.datasets[0]), sep="\n")


if __name__ == "__main__":
    main()
