"""The quality that tokenizers and priors reach in a fixed time on one thread.

    python benchmarks/tokenizer_quality.py TABLES FLOWERS DIGITS --out FOLDER

Each dataset holds train/ and test/; DIGITS has class folders in them. The recipes run through the
command line with their default settings. It prints two Markdown tables.
"""

import argparse
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from running import IMPASTO, call, train
from scoring import Scorer, read_grey

import impasto

SAMPLES = 200


def pictures(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix in (".png", ".jpg"))


def shrink(source: Path, target: Path) -> Path:
    """Grey, and stretched to 64 px bilinearly, as UniTable reads its tables."""
    for path in pictures(source):
        small = target / path.relative_to(source)
        small.parent.mkdir(parents=True, exist_ok=True)
        Image.open(path).convert("L").resize((64, 64), Image.Resampling.BILINEAR).save(small)
    return target


def psnr(run: Path, test: Path) -> float:
    """From the files that the command writes, with the error pooled over all of them."""
    call(*IMPASTO, "reconstruct", run, test, "--out", run / "test")
    original, restored = (
        np.stack([np.asarray(Image.open(path)) / 255 for path in pictures(folder)])
        for folder in (test, run / "test")
    )
    return -10 * math.log10(np.square(original - restored).mean())


def tokenizer(recipe: str, data: Path, seed: int, options: argparse.Namespace) -> str:
    run, test = options.out / f"{recipe}-{seed}", data / "test"
    trained = train(recipe, data, run, options.seconds, seed, "data.flip=true")
    call(*IMPASTO, "encode", run, test, "--out", run / "test.npz")
    with np.load(run / "test.npz") as file:
        used = " and ".join(str(len(np.unique(file[n]))) for n in file if n.startswith("level_"))
    cost = f"{impasto.Run(run).step} | {trained.peak_megabytes:.0f}"
    return f"| `{recipe}`, seed {seed} | {data.name} | {cost} | {psnr(run, test):.2f} | {used} |"


def prior(seed: int, options: argparse.Namespace) -> Path:
    codes, run = options.out / f"digits-{seed}", options.out / f"prior-{seed}"
    train("vqvae", options.digits, codes, options.seconds / 4, seed)
    train("prior", options.digits, run, options.seconds, seed, f"tokenizer={codes}")
    call(*IMPASTO, "sample", run, "--out", run / "samples", "-n", SAMPLES, "--seed", seed)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("tables", "flowers", "digits"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--seconds", type=float, default=200)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, one thread each")
    options = parser.parse_args()
    options.out.mkdir(parents=True)
    torch.set_num_threads(1)
    tables = shrink(options.tables, options.out / options.tables.name)

    with ThreadPoolExecutor(options.jobs) as pool:
        priors = [pool.submit(prior, seed, options) for seed in options.seeds]
        tasks = ("dvae", tables), ("vqvae", options.flowers), ("vqgan", options.flowers)
        rows = [pool.submit(tokenizer, *task, s, options) for task in tasks for s in options.seeds]
    print("| Run | Data | Steps | Peak MB | PSNR, dB | Codes in use |\n|---|---|---|---|---|---|")
    print(*(row.result() for row in rows), sep="\n")

    scorer = Scorer(options.digits)
    labels = torch.arange(SAMPLES) % (int(scorer.labels.max()) + 1)
    print("\n| Run | Steps | Distance | Accuracy | Copies | Variety |\n|---|---|---|---|---|---|")
    for seed, run in zip(options.seeds, (job.result() for job in priors), strict=True):
        images = read_grey(sorted(run.glob("samples/[0-9]*.png")))
        scores = [*scorer(images, labels).values(), scorer.variety(images, labels)]
        shown = " | ".join(f"{score:.2f}" for score in scores)
        print(f"| `prior`, seed {seed} | {impasto.Run(run).step} | {shown} |")


if __name__ == "__main__":
    main()
