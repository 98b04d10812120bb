"""Whether text-to-image models use the text, after a fixed time on one thread.

    python benchmarks/text_quality.py EMOJI --out FOLDER

EMOJI holds {train,test}/metadata.jsonl. It prints a Markdown table, and draws FOLDER/emoji.png. The
captions that small_data.py gives to Fashion-MNIST are here too.
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from running import IMPASTO, call, train
from torch.nn.functional import avg_pool2d

import impasto
from impasto.io.writing.sheets import contact_sheet

NAMES = [  # in the order of the class folders' names
    *("ankle boot", "bag", "coat", "dress", "pullover"),
    *("sandal", "shirt", "sneaker", "t-shirt", "pair of trousers"),
]
SEEN = [
    *("{}", "a photo of a {}", "a grey {} on a black background", "a product picture of a {}"),
    *("this is a {}", "a {} from a fashion catalogue", "a small image of one {}"),
]
UNSEEN = ["someone is selling their old {} online", "please draw me a nice {}"]
EACH_EMOJI = 3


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


def read_colour(paths: list[Path]) -> torch.Tensor:
    pixels = np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255


def emoji(options: argparse.Namespace) -> None:
    """Each held-out picture, against what its own caption gives, and what every other one does."""
    test = options.emoji / "test"
    rows = list(map(json.loads, (test / "metadata.jsonl").read_text("utf-8").splitlines()))
    real, texts = read_colour([test / r["file_name"] for r in rows]), [r["text"] for r in rows]
    columns = []
    print("| Run | Steps | Error, right caption | Error, shuffled | Right one is nearer |")
    print("|---|---|---|---|---|")
    for recipe in ("gan", "diffusion"):
        run = options.out / f"emoji-{recipe}"
        train(recipe, options.emoji, run, options.seconds, 0)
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
    parser.add_argument("emoji", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--seconds", type=float, default=200)
    options = parser.parse_args()
    options.out.mkdir(parents=True)
    torch.set_num_threads(1)
    emoji(options)


if __name__ == "__main__":
    main()
