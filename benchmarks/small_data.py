"""The quality that default settings reach on small pictures, for a fixed amount of arithmetic.

    python benchmarks/small_data.py DATA --out FOLDER [--only diffusion prior] [--jobs 2]

DATA holds the datasets of docs/benchmarks.md. A run has 200 seconds on one thread, start-up
included, and proportionally longer on a core whose matmul peak is below 90 GFLOP/s. A second call
goes on where the first stopped.
"""

import argparse
import json
import math
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import text_quality
import torch
from PIL import Image
from running import DEVICE, IMPASTO, call, matmul_peak, median_and_range, table, train
from scoring import Scorer, read

import impasto

SAMPLES, SECONDS, REFERENCE_PEAK = 200, 200, 90e9
Scores = dict[str, float]


def pictures(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix in (".png", ".jpg"))


@cache
def scorer(data: Path) -> Scorer:
    return Scorer(data, "L" if Image.open(pictures(data)[0]).mode == "L" else "RGB")


def judged(samples: Path, data: Path) -> Scores:
    """Score pictures whose classes come in turn."""
    judge = scorer(data)
    images = read(sorted(samples.glob("[0-9]*.png")), "L" if judge.real.shape[1] == 1 else "RGB")
    return judge(images, torch.arange(len(images)) % (int(judge.labels.max()) + 1))


def by_class(run: Path, data: Path) -> Scores:
    call(*IMPASTO, "sample", run, "--out", run / "samples", "-n", SAMPLES, "--device", DEVICE)
    return judged(run / "samples", data)


def by_text(run: Path, data: Path) -> Scores:
    for name, wordings in (("seen", text_quality.SEEN), ("unseen", text_quality.UNSEEN)):
        prompts = [wording.format(thing) for wording in wordings for thing in text_quality.NAMES]
        text_quality.sample(run, name, prompts, SAMPLES)
    unseen = judged(run / "unseen", data)
    return judged(run / "seen", data) | {f"unseen {k}": unseen[k] for k in ("distance", "accuracy")}


def restored(run: Path, data: Path) -> Scores:
    """From the files that the commands write, with the error pooled over the test set."""
    call(*IMPASTO, "reconstruct", run, data / "test", "--out", run / "test")
    call(*IMPASTO, "encode", run, data / "test", "--out", run / "test.npz")
    original, result = (
        np.stack([np.asarray(Image.open(path)) / 255 for path in pictures(folder / "test")])
        for folder in (data, run)
    )
    with np.load(run / "test.npz") as tokens:
        used = min(len(np.unique(tokens[name])) for name in tokens if name.startswith("level_"))
    detail, whole = (np.abs(np.diff(images, axis=2)).mean() for images in (result, original))
    psnr = -10 * math.log10(np.square(original - result).mean())
    return {"dB": psnr, "detail": detail / whole, "codes": used}


def shrink(source: Path, target: Path) -> Path:
    """Copy pictures in grey, stretched to 64 px bilinearly, as UniTable reads its tables."""
    for path in pictures(source):
        small = target / path.relative_to(source)
        small.parent.mkdir(parents=True, exist_ok=True)
        Image.open(path).convert("L").resize((64, 64), Image.Resampling.BILINEAR).save(small)
    return target


class Task(NamedTuple):
    data: str
    score: Callable[[Path, Path], Scores]
    seeds: int
    settings: tuple[str, ...] = ()
    prepare: Callable[[Path, Path], Path] | None = None


_FLIPS = ("data.flip=true",)
# A tokenizer's seeds lie within a tenth of a dB.
TASKS = {
    "diffusion": Task("fashion28", by_class, 3),
    "gan": Task("fashion28", by_text, 3, prepare=text_quality.caption),
    "prior": Task("mnist28", by_class, 3),
    "dvae": Task("tables_scanned", restored, 1, _FLIPS, shrink),
    "vqvae": Task("flowers64", restored, 1, _FLIPS),
    "vqgan": Task("flowers64", restored, 1, _FLIPS),
}


def training_data(recipe: str, options: argparse.Namespace) -> Path:
    """The task's folder, prepared and cached, so that no seed pays for what the others reuse."""
    task, made = TASKS[recipe], options.out / f"{recipe}-data"
    data = made if task.prepare else options.data / task.data
    if not (warm_up := options.out / f"{recipe}-caching").exists():
        if task.prepare:
            shutil.rmtree(made, ignore_errors=True)
            task.prepare(options.data / task.data, made)
        first = "vqvae" if recipe == "prior" else recipe
        call(*IMPASTO, "train", first, data, "--out", warm_up, "train.steps=1")
    return data


def carry_out(recipe: str, seed: int, data: Path, out: Path, seconds: float) -> Path:
    """Train, unless that has been done. A stopped run starts again, since it is timed."""
    run, settings = out / f"{recipe}-{seed}", TASKS[recipe].settings
    if not (record := run / "trial.json").exists():
        for folder in (run, tokenizer := out / f"{recipe}-{seed}-tokenizer"):
            shutil.rmtree(folder, ignore_errors=True)
        if recipe == "prior":
            train("vqvae", data, tokenizer, seconds / 4, seed)
            settings = (f"tokenizer={tokenizer}",)
        done = train(recipe, data, run, seconds, seed, *settings)
        record.write_text(json.dumps([impasto.Run(run).step, done.seconds, done.peak_megabytes]))
    return run


def row(recipe: str, runs: list[Path], data: Path) -> list[str]:
    task = TASKS[recipe]
    costs = np.median([json.loads((run / "trial.json").read_text()) for run in runs], axis=0)
    for run in runs:
        if not (record := run / "scores.json").exists():
            record.write_text(json.dumps(task.score(run, data)))
    scores = [json.loads((run / "scores.json").read_text()) for run in runs]
    texts = (f"{key} {median_and_range([own[key] for own in scores], 2)}" for key in scores[0])
    return [f"`{recipe}`", task.data, *(f"{cost:,.0f}" for cost in costs), "; ".join(texts)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, one thread each")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    seconds = SECONDS * max(1, REFERENCE_PEAK / (peak := matmul_peak()))
    print(f"The matmul peak is {peak / 1e9:,.0f} GFLOP/s, so a run has {seconds:.0f} s.\n")
    data = {recipe: training_data(recipe, options) for recipe in options.only}
    with ThreadPoolExecutor(options.jobs) as pool:  # nothing is scored while anything trains
        runs = {
            recipe: [
                pool.submit(carry_out, recipe, seed, data[recipe], options.out, seconds)
                for seed in range(TASKS[recipe].seeds)
            ]
            for recipe in data
        }

    def scored_on(recipe: str) -> Path:
        """Captions take the class folders away, and the judge needs them."""
        task = TASKS[recipe]
        return options.data / task.data if task.score is by_text else data[recipe]

    rows = (row(r, [job.result() for job in jobs], scored_on(r)) for r, jobs in runs.items())
    table(["Recipe", "Data", "Steps", "Seconds", "Peak MB", "Median (range)"], rows)


if __name__ == "__main__":
    main()
