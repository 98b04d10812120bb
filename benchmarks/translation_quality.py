"""The quality that the translation methods reach in a fixed time on one thread.

    python benchmarks/translation_quality.py HORSES FACADES --out FOLDER [--only cut cut/paper]

HORSES holds trainA/ to testB/. FACADES holds train/ and test/, with each photograph to the left of
its labels. The recipes run through the command line with their default settings, and a published
preset at 128 pixels. It prints a Markdown table, and draws the first test pictures' results.
A second call trains only what is missing.
"""

import argparse
from pathlib import Path

import torch
from photo_scoring import evaluated, photographs
from running import IMPASTO, call, table, train
from scoring import read
from torch import Tensor

import impasto
from impasto.io.writing.sheets import contact_sheet

OURS = ["cut", "cyclegan", "ugatit", "munit", "pix2pix"]
PUBLISHED = ["cut/paper", "cyclegan/paper", "pix2pix/paper"]
SHOWN = 8


def trial(recipe: str, options: argparse.Namespace) -> tuple[list[object], Tensor]:
    """A row of the table, and the first results."""
    is_paired = recipe.startswith("pix2pix")
    data = options.facades if is_paired else options.horses
    run = options.out / recipe.replace("/", "-")
    settings = ["data.reverse=true", "data.flip=true"] if is_paired else []
    if recipe in PUBLISHED:
        settings += ["data.size=256" if is_paired else "data.size=128"]  # that U-Net needs 256
    if not (run / "results").exists():
        train(recipe, data, run, 60 * options.minutes, options.seed, *settings)
        inputs = data / ("test" if is_paired else "testA")
        call(*IMPASTO, "translate", run, inputs, "--out", run / "results")
    scores = evaluated(run, data, "kernel_distance", "moved", "layout")
    cells = f"{scores['kernel_distance']:.0f}", f"{scores['moved']:.2f}", f"{scores['layout']:.2f}"
    row = [data.name, f"`{recipe}`", f"{impasto.Run(run).step:,}", *cells]
    return row, read(photographs(run / "results")[:SHOWN], "RGB")


def draw(rows: dict[str, Tensor], path: Path) -> None:
    contact_sheet(impasto.Sheet(torch.cat(list(rows.values())), SHOWN, list(rows))).save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("horses", type=Path)
    parser.add_argument("facades", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=[*OURS, *PUBLISHED])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    trials = {recipe: trial(recipe, options) for recipe in options.only}
    header = "Data", "Run", "Steps", "KID", "Moved", "Layout"
    table(header, (row for row, _ in trials.values()))

    horses = {"input": read(photographs(options.horses / "testA")[:SHOWN], "RGB")}
    facades = {"input": read(photographs(options.facades / "test")[:SHOWN], "RGB").chunk(2, 3)[1]}
    for recipe, (_, results) in trials.items():
        (facades if recipe.startswith("pix2pix") else horses)[recipe] = results
    draw(horses, options.out / "zebras.png")
    draw(facades, options.out / "facades.png")


if __name__ == "__main__":
    main()
