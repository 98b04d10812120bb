"""The quality that text-to-image models reach in a fixed time, and whether they use the text.

    python benchmarks/text_quality.py [--fashion DATA] [--emoji DATA] --out FOLDER

The fashion data holds {train,test}/CLASS/*.png; it is copied without its class folders, and
captioned here. The emoji data holds {train,test}/metadata.jsonl. The recipes run through the
command line with their default settings. It prints Markdown tables, and draws FOLDER/emoji.png.
"""

import argparse
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from running import IMPASTO, call, train
from scoring import Scorer, read_grey
from torch.nn.functional import avg_pool2d

import impasto
from impasto.storage.sheets import contact_sheet

NAMES = [  # in the order of the class folders' names
    *("ankle boot", "bag", "coat", "dress", "pullover"),
    *("sandal", "shirt", "sneaker", "t-shirt", "pair of trousers"),
]
SEEN = [
    *("{}", "a photo of a {}", "a grey {} on a black background", "a product picture of a {}"),
    *("this is a {}", "a {} from a fashion catalogue", "a small image of one {}"),
]
UNSEEN = ["someone is selling their old {} online", "please draw me a nice {}"]
SAMPLES, EACH_EMOJI = 200, 3


def caption(source: Path, target: Path) -> Path:
    for split in ("train", "test"):
        (target / split).mkdir(parents=True)
        with (target / split / "metadata.jsonl").open("w") as file:
            classes = zip(sorted((source / split).iterdir()), NAMES, strict=True)
            images = [(path, name) for folder, name in classes for path in sorted(folder.iterdir())]
            for number, (path, name) in enumerate(images):
                shutil.copy(path, target / split / f"{number}.png")
                texts = [wording.format(name) for wording in SEEN]
                print(json.dumps({"file_name": f"{number}.png", "text": texts}), file=file)
    return target


def sample(run: Path, name: str, prompts: list[str], count: int, seed: int = 0) -> list[Path]:
    (file := run / f"{name}.txt").write_text("\n".join(prompts), encoding="utf-8")
    options = "--prompt-file", file, "-n", count, "--seed", seed
    call(*IMPASTO, "sample", run, "--out", run / name, *options)
    return sorted((run / name).glob("[0-9]*.png"))


def fashion(options: argparse.Namespace) -> None:
    data = caption(options.fashion, options.out / "captioned")
    impasto.train("gan", data, out=options.out / "warm-up", settings={"train.steps": 1})  # caches

    def run(recipe: str, seed: int) -> tuple[str, list[list[Path]]]:
        folder = options.out / f"fashion-{recipe}-{seed}"
        train(recipe, data, folder, options.seconds, seed)
        samples = [
            sample(folder, name, [w.format(n) for w in wordings for n in NAMES], SAMPLES)
            for name, wordings in (("seen", SEEN), ("unseen", UNSEEN))
        ]
        return f"`{recipe}`, seed {seed} | {impasto.Run(folder).step}", samples

    with ThreadPoolExecutor(options.jobs) as pool:
        jobs = [pool.submit(run, "gan", seed) for seed in options.seeds]
        jobs.append(pool.submit(run, "diffusion", options.seeds[0]))
    scorer, labels = Scorer(options.fashion), torch.arange(SAMPLES) % len(NAMES)
    print("| Run | Steps | Distance | Accuracy | Unseen: distance | Unseen: accuracy |")
    print("|---|---|---|---|---|---|")
    for name, samples in (job.result() for job in jobs):
        scores = (scorer(read_grey(paths), labels) for paths in samples)
        cells = (f"{score['distance']:.2f} | {score['accuracy']:.2f}" for score in scores)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def read_colour(paths: list[Path]) -> torch.Tensor:
    pixels = np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255


def emoji(options: argparse.Namespace) -> None:
    """Each held-out picture, against what its own caption gives, and what every other one does."""
    test = options.emoji / "test"
    rows = list(map(json.loads, (test / "metadata.jsonl").read_text("utf-8").splitlines()))
    real, texts = read_colour([test / r["file_name"] for r in rows]), [r["text"] for r in rows]
    columns = []
    print("\n| Run | Steps | Error, right caption | Error, shuffled | Right one is nearer |")
    print("|---|---|---|---|---|")
    for recipe in ("gan", "diffusion"):
        run = options.out / f"emoji-{recipe}"
        train(recipe, options.emoji, run, 3 * options.seconds, 0, threads=2)
        drawn = read_colour(sample(run, "held-out", texts, EACH_EMOJI * len(rows))).split(len(rows))
        columns += drawn
        wanted, *made = (avg_pool2d(images, 4).flatten(1) for images in (real, *drawn))
        errors = torch.stack([torch.cdist(wanted, x, p=1) for x in made]) / wanted.shape[1]
        right, others = errors.diagonal(dim1=1, dim2=2), ~torch.eye(len(rows), dtype=torch.bool)
        nearer = (right[:, :, None] < errors)[:, others].float().mean()
        cells = f"{right.mean():.3f} | {errors[:, others].mean():.3f} | {nearer:.0%}"
        print(f"| `{recipe}` | {impasto.Run(run).step} | {cells} |", flush=True)
    shown = list(range(0, len(rows), 18))
    pictures = torch.stack(columns, 1)[shown].flatten(0, 1)
    sheet = impasto.Sheet(pictures, len(columns), [texts[row] for row in shown])
    contact_sheet(sheet).save(options.out / "emoji.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fashion", type=Path)
    parser.add_argument("--emoji", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--seconds", type=float, default=200, help="the emoji get three times that")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=1, help="fashion runs at a time")
    options = parser.parse_args()
    options.out.mkdir(parents=True)
    torch.set_num_threads(1)
    if options.fashion:
        fashion(options)
    if options.emoji:
        emoji(options)


if __name__ == "__main__":
    main()
