"""What the translators reach on one thread, beside the published settings with the same time.

    python benchmarks/translation_quality.py DATA --out FOLDER

It also draws the results for the first test pictures.
"""

from collections.abc import Iterator
from pathlib import Path

import torch
from photo_scoring import evaluated, photographs
from running import DEVICE, folders, steps_of, table, train
from scoring import read
from torch import Tensor
from trials import scored

import impasto
from impasto.io.writing.sheets import contact_sheet

SECONDS, SHOWN = 300, 8
UNPAIRED = {"cut": (), "cyclegan": (), "cut/paper": ("data.size=128",)}
# Each photograph is to the left of its labels.
PAIRED = dict.fromkeys(("pix2pix", "pix2pix/paper"), ("data.reverse=true", "data.flip=true"))


def trial(recipe: str, data: Path, run: Path, *settings: str) -> list[str]:
    train(recipe, data, run, SECONDS, 0, *settings)
    scores = scored(run, lambda: evaluated(run, data, "kernel_distance", "moved", "layout"))
    cells = f"{scores['kernel_distance']:.0f}", f"{scores['moved']:.2f}"
    layout = f"{scores['layout']:.2f}" if recipe in UNPAIRED else ""  # labels are no picture
    return [data.name, f"`{recipe}`", f"{steps_of(run):,}", *cells, layout]


def compared(
    recipes: dict[str, tuple[str, ...]], data: Path, inputs: Tensor, out: Path
) -> Iterator[list[str]]:
    """A row for each recipe; and a sheet of what they make of the `inputs`."""
    results = {"input": inputs}
    for recipe, settings in recipes.items():
        run = out / recipe.replace("/", "-")
        yield trial(recipe, data, run, *settings)
        results[recipe] = impasto.load(run, device=DEVICE).translate(inputs).cpu()
    sheet = impasto.Sheet(torch.cat(list(results.values())), SHOWN, list(results))
    contact_sheet(sheet).save(out / f"{data.name}.png")


def main() -> None:
    options = folders(__doc__).parse_args()
    horses, facades = options.data / "horse2zebra128", options.data / "facades256"
    first_horses = read(photographs(horses / "testA")[:SHOWN], "RGB")
    _, first_labels = read(photographs(facades / "test")[:SHOWN], "RGB").chunk(2, 3)
    rows = [
        *compared(UNPAIRED, horses, first_horses, options.out),
        *compared(PAIRED, facades, first_labels, options.out),
    ]
    table(["Data", "Recipe", "Steps", "Kernel distance", "`moved`", "`layout`"], rows)


if __name__ == "__main__":
    main()
