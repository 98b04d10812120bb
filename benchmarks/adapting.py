"""Adapting a pretrained DDPM to photographs, beside training from scratch for the same time.

    python benchmarks/adapting.py DATA --out FOLDER [--minutes 10] [--base NAME]

DATA has train/CLASS and test/CLASS. Both runs are at the size of the base, without classes, and are
compared with the training pictures at that size. A second call keeps what has finished.
"""

import argparse
import shutil
from pathlib import Path

from photo_scoring import PhotoScorer, photographs, resized
from running import DEVICE, IMPASTO, call, table, train
from scoring import write_pictures

import impasto

SAMPLES, STEPS = 200, 15


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--base", default="google/ddpm-cifar10-32")
    parser.add_argument("--side", type=int, default=32, help="that of the base")
    options = parser.parse_args()
    size = f"data.size={options.side}"
    runs = {"lora": (size, f"base={options.base}"), "diffusion": (size, "condition=none")}
    for recipe, settings in runs.items():
        if not ((run := options.out / recipe) / "samples" / "grid.png").exists():
            shutil.rmtree(run, ignore_errors=True)
            train(recipe, options.data, run, 60 * options.minutes, 0, *settings)
            call(
                *IMPASTO,
                "sample",
                run,
                "--out",
                run / "samples",
                "-n",
                SAMPLES,
                "--steps",
                STEPS,
                "--device",
                DEVICE,
            )
            shutil.copy(run / "samples" / "grid.png", options.out / f"{recipe}.png")

    shutil.rmtree(small := options.out / "data", ignore_errors=True)
    for split in ("train", "test"):
        pictures = resized(photographs(options.data / split), options.side)
        write_pictures(2 * pictures - 1, small / split)
    scorer = PhotoScorer(small)

    def cells(recipe: str) -> list[object]:
        found, steps = (
            scorer(options.out / recipe / "samples"),
            impasto.Run(options.out / recipe).step,
        )
        shares = (f"{found[key]:.2f}" for key in ("precision", "recall", "copies"))
        return [recipe, f"{steps:,}", f"{found['kid']:.0f}", *shares]

    table(["Run", "Steps", "KID", "Precision", "Recall", "Copies"], map(cells, runs))


if __name__ == "__main__":
    main()
