"""The quality that the translation methods reach in a fixed time on one thread.

    python benchmarks/translation_quality.py --out FOLDER
        --paired OUTLINES FACADES --unpaired DAISIES FLOWERS

OUTLINES and FACADES hold train/ and test/ with side-by-side pairs; FACADES is read from right to
left. DAISIES holds trainA/ to testB/. The class folders of FLOWERS train the classifier whose
features are compared. The recipes run through the command line with their default settings.
It prints Markdown tables, and draws results.png.
"""

import argparse
from pathlib import Path

import torch
from PIL import Image
from running import IMPASTO, call, train
from scoring import Scorer, frechet_distance, read
from torch import Tensor
from torch.nn.functional import normalize

import impasto
from impasto.io.writing.sheets import contact_sheet

SHOWN = 8


def pictures(folder: Path) -> Tensor:
    return read(sorted(folder.iterdir()), "RGB")


def translated(run: Path, folder: Path, name: str = "test", *flags: object) -> Tensor:
    call(*IMPASTO, "translate", run, folder, "--out", run / name, *flags)
    return pictures(run / name)


def some(images: Tensor) -> Tensor:
    return images[:: len(images) // SHOWN][:SHOWN]


def on_pairs(run: Path, data: Path, *, reverse: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The results for test/, its inputs and its targets."""
    source, target = pictures(data / "test").chunk(2, 3)[:: -1 if reverse else 1]
    (run / "inputs").mkdir()
    for number, image in enumerate((255 * source).round().byte().permute(0, 2, 3, 1)):
        Image.fromarray(image.numpy()).save(run / "inputs" / f"{number:04d}.png")
    return translated(run, run / "inputs"), source, target


def paired(data: Path, reverse: bool, options: argparse.Namespace) -> tuple[str, Tensor]:
    run = options.out / data.name
    train("pix2pix", data, run, options.seconds, options.seed, f"data.reverse={reverse}".lower())
    result, source, target = on_pairs(run, data, reverse=reverse)
    errors = (f"{(images - target).abs().mean():.4f}" for images in (result, source))
    return f"| {data.name} | {impasto.Run(run).step} | {' | '.join(errors)} |", some(result)


def layout_kept(inputs: Tensor, results: Tensor) -> float:
    """The correlation of the two in grey, as a mean over the pictures."""
    grey = (images.mean(1).flatten(1) for images in (inputs, results))
    first, second = (normalize(x - x.mean(1, keepdim=True)) for x in grey)
    return float((first * second).sum(1).mean())


def unpaired(options: argparse.Namespace) -> dict[str, Tensor]:
    data, classes = options.unpaired
    features = Scorer(classes, "RGB").classifier[:-1]
    a, b, rows = pictures(data / "testA"), features(pictures(data / "testB")), {}
    untouched = frechet_distance(features(a), b)
    floor = frechet_distance(features(pictures(data / "trainB")[: len(a)]), b)
    print("| Run | Steps | Distance | Of A's | Layout |\n|---|---|---|---|---|")
    print(f"| Untouched A | | {untouched:.1f} | 1 | 1 |")
    print(f"| Real B | | {floor:.1f} | {floor / untouched:.2f} | |")
    for recipe in options.recipes:
        run = options.out / recipe
        train(recipe, data, run, options.seconds, options.seed)
        result = translated(run, data / "testA", "test", *["--vary"] * (recipe == "munit"))
        distance, rows[recipe] = frechet_distance(features(result), b), some(result)
        scores = f"{distance:.1f} | {distance / untouched:.2f} | {layout_kept(a, result):.2f}"
        print(f"| `{recipe}` | {impasto.Run(run).step} | {scores} |", flush=True)
    if rows.pop("munit", None) is not None:
        styles = translated(options.out / "munit", data / "testA", "styles", "-n", 10)
        styles = styles.unflatten(0, (-1, 10))
        print(f"\nTwo styles differ by {(styles - styles.roll(1, 1)).abs().mean():.3f} per pixel.")
        rows |= {f"munit, seed {seed}": some(styles[:, seed]) for seed in range(3)}
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paired", type=Path, nargs=2)
    parser.add_argument("--unpaired", type=Path, nargs=2)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--recipes", nargs="+", default=["cyclegan", "cut", "ugatit", "munit"])
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.out.mkdir(parents=True)
    rows = {}
    if options.paired:
        results = list(map(paired, options.paired, (False, True), [options] * 2))
        print("| Data | Steps | L1 | L1 of the input |\n|---|---|---|---|")
        print(*(row for row, _ in results), "", sep="\n", flush=True)
        rows = {f"pix2pix, {d.name}": r for d, (_, r) in zip(options.paired, results, strict=True)}
    if options.unpaired:
        rows |= unpaired(options)
    sheet = impasto.Sheet(torch.cat(list(rows.values())), SHOWN, list(rows))
    contact_sheet(sheet).save(options.out / "results.png")


if __name__ == "__main__":
    main()
