"""The quality that each recipe, and diffusers' U-Net, reach in a fixed time on one thread.

    python benchmarks/time_to_quality.py DATA --out FOLDER

DATA holds train/CLASS/*.png and test/CLASS/*.png, grey and of one size. The recipes run through
the command line with their default settings. It prints a Markdown table.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
from running import IMPASTO, Finished, call, train
from scoring import Scorer, read_grey

import impasto

PER_CLASS = 20


class Entry(NamedTuple):
    name: str
    steps: int
    command: Finished
    samples: dict[str, Path]


def ours(recipe: str, seed: int, options: argparse.Namespace) -> Entry:
    run = options.out / f"{recipe}-{seed}"
    trained = train(recipe, options.data, run, options.seconds, seed)
    count = PER_CLASS * len(impasto.info(run)["classes"])
    call(*IMPASTO, "sample", run, "--out", run / "samples", "-n", count, "--seed", seed)
    return Entry(f"`{recipe}`, seed {seed}", impasto.Run(run).step, trained, {"": run / "samples"})


def peer(rate: float, options: argparse.Namespace) -> Entry:
    out, script = options.out / f"diffusers-{rate}", Path(__file__).with_name("diffusers_peer.py")
    trained = call(sys.executable, script, options.data, out, options.seconds, rate, 0)
    samples = {f", {folder.name}": folder for folder in sorted(out.iterdir())}
    return Entry(f"diffusers, rate {rate:g}", int(trained.output), trained, samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--seconds", type=float, default=200)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--peer-rates", type=float, nargs="*", default=[5e-4, 1e-3, 2e-3, 4e-3])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, one thread each")
    options = parser.parse_args()
    options.out.mkdir(parents=True)
    torch.set_num_threads(1)

    with ThreadPoolExecutor(options.jobs) as pool:
        jobs = [
            pool.submit(ours, r, s, options) for s in options.seeds for r in ("diffusion", "gan")
        ]
        jobs += [pool.submit(peer, rate, options) for rate in options.peer_rates]
    entries, scorer = sorted(job.result() for job in jobs), Scorer(options.data)

    def scores(images: torch.Tensor, labels: torch.Tensor) -> str:
        return " | ".join(f"{value:.2f}" for value in scorer(images, labels).values())

    print("| Run | Steps | Whole command, s | Peak MB | Distance | Accuracy | Copies |")
    print("|---|---|---|---|---|---|---|")
    classes = int(scorer.labels.max()) + 1
    for name, steps, (_, seconds, peak), samples in entries:
        for suffix, folder in samples.items():
            images = read_grey(sorted(folder.glob("[0-9]*.png")))
            scored = scores(images, torch.arange(len(images)) % classes)
            print(f"| {name}{suffix} | {steps} | {seconds:.0f} | {peak:.0f} | {scored} |")
    rows = torch.cat([(scorer.labels == c).nonzero()[:PER_CLASS, 0] for c in range(classes)])
    print(f"| real training images | | | | {scores(scorer.real[rows], scorer.labels[rows])} |")


if __name__ == "__main__":
    main()
