"""Adapting a pretrained DDPM to photographs, beside training from scratch for the same time.

    python benchmarks/adapting.py DATA --out FOLDER

Both runs are at the size of the base, without classes, and are compared with the training pictures
at that size.
"""

import shutil
from pathlib import Path

from photo_scoring import photo_scorer, photographs, resized
from running import folders, sample, steps_of, table, train
from scoring import write_pictures
from trials import IS_REHEARSAL, SAMPLES, scored

BASE, SIDE = "google/ddpm-cifar10-32", 32
SECONDS = 600
SAMPLING_STEPS = 2 if IS_REHEARSAL else 15


def trial(recipe: str, setting: str, data: Path, shrunk: Path) -> list[str]:
    run = shrunk.with_name(recipe)
    train(recipe, data, run, SECONDS, 0, f"data.size={SIDE}", setting)
    scores = scored(run, lambda: photo_scorer(shrunk)(sample(run, n=SAMPLES, steps=SAMPLING_STEPS)))
    shares = (f"{scores[key]:.2f}" for key in ("precision", "recall", "copies"))
    return [f"`{recipe}`", f"{steps_of(run):,}", f"{scores['kid']:.0f}", *shares]


def main() -> None:
    options = folders(__doc__).parse_args()
    leaves, shrunk = options.data / "leaves256", options.out / "data"
    shutil.rmtree(shrunk, ignore_errors=True)
    for split in ("train", "test"):
        write_pictures(2 * resized(photographs(leaves / split), SIDE) - 1, shrunk / split)
    runs = {"lora": f"base={BASE}", "diffusion": "condition=none"}
    rows = (trial(recipe, setting, leaves, shrunk) for recipe, setting in runs.items())
    table(["Recipe", "Steps", "KID", "Precision", "Recall", "Copies"], rows)


if __name__ == "__main__":
    main()
