"""The quality that default settings reach in a fixed time on one thread.

    python benchmarks/time_to_quality.py DATA --out FOLDER [targets] [peer] [longer]

DATA holds the datasets of docs/benchmarks.md, each in a folder of its name. Every run goes through
the command line, and its start-up counts. It prints Markdown tables, and `peer` draws a plot.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import text_quality
import tokenizer_quality
import torch
import translation_quality
from PIL import Image
from running import DEVICE, IMPASTO, Finished, call, table, train
from scoring import Scorer, read

import impasto

SAMPLES = 200
Scores = dict[str, float]


@cache
def scorer(data: Path) -> Scorer:
    return Scorer(
        data, "L" if Image.open(tokenizer_quality.pictures(data)[0]).mode == "L" else "RGB"
    )


def judged(samples: Path, data: Path) -> Scores:
    """Of pictures whose classes come in turn."""
    judge = scorer(data)
    images = read(sorted(samples.glob("[0-9]*.png")), "L" if judge.real.shape[1] == 1 else "RGB")
    return judge(images, torch.arange(len(images)) % (int(judge.labels.max()) + 1))


def by_class(run: Path, data: Path) -> Scores:
    call(*IMPASTO, "sample", run, "--out", run / "samples", "-n", SAMPLES, "--device", DEVICE)
    return judged(run / "samples", data)


def by_text(run: Path, data: Path) -> Scores:
    prompts = [text.format(name) for text in text_quality.SEEN for name in text_quality.NAMES]
    text_quality.sample(run, "samples", prompts, SAMPLES)
    return judged(run / "samples", data)


def restored(run: Path, data: Path) -> Scores:
    return {"PSNR": tokenizer_quality.psnr(run, data / "test")}


def translated(run: Path, data: Path) -> Scores:
    result, _, target = translation_quality.on_pairs(run, data, reverse=False)
    return {"L1": float((result - target).abs().mean())}


class Task(NamedTuple):
    recipe: str
    data: Path
    score: Callable[[Path], Scores]
    settings: tuple[str, ...] = ()


def tasks(data: Path, out: Path) -> dict[str, Task]:
    fashion, emoji = data / "fashion28", data / "outline2emoji64"
    tables = tokenizer_quality.shrink(data / "tables_scanned", out / "tables_scanned")
    captioned, flowers = text_quality.caption(fashion, out / "captioned"), data / "flowers64"
    flips = ("data.flip=true",)
    return {
        "`diffusion`, fashion28": Task("diffusion", fashion, lambda run: by_class(run, fashion)),
        "`gan` by text, fashion28": Task("gan", captioned, lambda run: by_text(run, fashion)),
        "`dvae`, tables_scanned": Task("dvae", tables, lambda run: restored(run, tables), flips),
        "`vqvae`, flowers64": Task("vqvae", flowers, lambda run: restored(run, flowers), flips),
        "`pix2pix`, outline2emoji64": Task("pix2pix", emoji, lambda run: translated(run, emoji)),
    }


class Result(NamedTuple):
    steps: int
    command: Finished
    scores: Scores


def measure(runs: dict[Path, tuple[Task, float, int]], jobs: int) -> list[Result]:
    """Each has a task, its seconds and a seed. Nothing is scored while anything trains."""
    for run, (task, _, _) in {own[0].data: (run, own) for run, own in runs.items()}.values():
        warm_up = "--out", run.with_name(f"{run.name}-caching"), "train.steps=1"
        call(*IMPASTO, "train", task.recipe, task.data, *warm_up)

    def trained(run: Path) -> Finished:
        task, seconds, seed = runs[run]
        return train(task.recipe, task.data, run, seconds, seed, *task.settings)

    with ThreadPoolExecutor(jobs) as pool:
        commands = list(pool.map(trained, runs))
        scores = list(pool.map(lambda run: runs[run][0].score(run), runs))
    return list(map(Result, (impasto.Run(run).step for run in runs), commands, scores))


def targets(options: argparse.Namespace) -> None:
    named, seeds = tasks(options.data, options.out), options.seeds
    scorer(options.data / "fashion28")
    runs = {
        options.out / f"{task.recipe}-{seed}": (task, options.seconds, seed)
        for task in named.values()
        for seed in seeds
    }
    results, rows = iter(measure(runs, options.jobs)), []
    for name in named:
        own = [next(results) for _ in seeds]
        costs = zip(
            *((r.steps, r.command.seconds, r.command.peak_megabytes) for r in own), strict=True
        )
        scores = {key: sorted(r.scores[key] for r in own) for key in own[0].scores}
        texts = (
            f"{k} {statistics.median(v):.4g} ({v[0]:.4g} to {v[-1]:.4g})" for k, v in scores.items()
        )
        rows.append([name, *(f"{statistics.median(c):.0f}" for c in costs), "; ".join(texts)])
    table(["Run", "Steps", "Whole command, s", "Peak MB", "Median (range)"], rows)


def peer(options: argparse.Namespace) -> None:
    """Each length is a run with its own schedule. The peer's rate is tuned at the longest."""
    fashion, script = options.data / "fashion28", Path(__file__).with_name("diffusers_peer.py")
    *shorter, longest = (options.seconds * share for share in (0.1, 0.2, 0.5, 2))

    def theirs(seconds: float, rate: float) -> tuple[float, float, Result]:
        out = options.out / f"diffusers-{seconds:g}-{rate:g}"
        done = call(sys.executable, script, fashion, out, seconds, rate, 0)
        return seconds, rate, Result(int(done.output), done, judged(out, fashion))

    scorer(fashion)
    with ThreadPoolExecutor(options.jobs) as pool:
        tuning = list(pool.map(lambda rate: theirs(longest, rate), options.peer_rates))
        best = min(tuning, key=lambda entry: entry[2].scores["distance"])
        early = list(pool.map(lambda seconds: theirs(seconds, best[1]), shorter[-1:]))
    task, times = (
        Task("diffusion", fashion, lambda run: by_class(run, fashion)),
        [longest, *shorter, options.seconds / 20],
    )
    ours = measure({options.out / f"curve-{t:g}": (task, t, 0) for t in times}, options.jobs)

    rows = [
        (f"diffusers, rate {rate:g}", seconds, result) for seconds, rate, result in early + tuning
    ]
    rows += sorted(("impasto", round(result.command.seconds), result) for result in ours)
    table(
        ["Run", "Seconds", "Steps", "Peak MB", "Distance", "Accuracy", "Copies"],
        (
            [
                name,
                f"{seconds:g}",
                r.steps,
                f"{r.command.peak_megabytes:.0f}",
                *(f"{v:.2f}" for v in r.scores.values()),
            ]
            for name, seconds, r in rows
        ),
    )
    names = "impasto", f"diffusers, rate {best[1]:g}"
    curves = {n: [(t, r.scores["distance"]) for name, t, r in rows if name == n] for n in names}
    plot(curves, options.out / "time-to-quality.png")


def plot(curves: dict[str, list[tuple[float, float]]], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    axes = Figure(figsize=(6, 3.6), layout="constrained").subplots()
    for name, points in curves.items():
        axes.loglog(*zip(*points, strict=True), "o-", label=name)
    axes.set(xlabel="Seconds on one thread", ylabel="Distance (lower is better)")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    axes.grid(which="both", alpha=0.2)
    axes.legend()
    axes.figure.savefig(path, dpi=110)


def longer(options: argparse.Namespace) -> None:
    """Ten times the time, on data that the defaults were not tuned on."""
    cifar, times = options.data / "cifar32", [12 * options.seconds, 1.2 * options.seconds]
    task = Task("diffusion", cifar, lambda run: by_class(run, cifar))
    scorer(cifar)
    results = measure({options.out / f"cifar-{t:g}": (task, t, 0) for t in times}, options.jobs)
    table(
        ["Minutes", "Steps", "Distance", "Accuracy", "Copies"],
        (
            [f"{t / 60:g}", r.steps, *(f"{v:.2f}" for v in r.scores.values())]
            for t, r in zip(times, results, strict=True)
        ),
    )


def main() -> None:
    parts = {part.__name__: part for part in (targets, peer, longer)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--seconds", type=float, default=100, help="all lengths follow from it")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--peer-rates", type=float, nargs="+", default=[5e-4, 1e-3, 2e-3, 4e-3])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, one thread each")
    options = parser.parse_args()
    options.out.mkdir(parents=True)
    torch.set_num_threads(1)
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
