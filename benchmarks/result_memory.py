"""Peak memory of the commands that make many results, and of a very large photograph.

    python benchmarks/result_memory.py PHOTOS

PHOTOS is a folder of 500 or more photographs. The models are the smallest that the defaults
choose at 256 px, and train for two steps: their weights do not matter here.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from running import DEVICE, IMPASTO, call, table

FEW, MANY = 50, 500


def peak(*words: object) -> float:
    return call(*IMPASTO, *words, "--device", DEVICE).peak_megabytes


def measure(photos: list[Path], work: Path) -> None:
    for count in (FEW, MANY):
        (work / f"in{count}").mkdir()
        for number, photo in enumerate(photos[:count]):
            shutil.copy(photo, work / f"in{count}" / f"{number}{photo.suffix}")
    few = work / f"in{FEW}"
    settings = "data.size=256", "train.steps=2", "train.batch_size=2", "preview.every=null"
    for recipe in ("gan", "vqvae"):
        call(*IMPASTO, "train", recipe, few, "--out", work / recipe, *settings)

    def commands(count: int) -> dict[str, list[object]]:
        inputs, tokens = work / f"in{count}", work / f"{count}.npz"
        return {
            "sample": [work / "gan", "-n", count, "--out", work / f"samples{count}"],
            "encode": [work / "vqvae", inputs, "--out", tokens],
            "decode": [work / "vqvae", tokens, "--out", work / f"decoded{count}"],
        }

    def row(name: str) -> list[str]:
        less, more = (peak(name, *commands(count)[name]) for count in (FEW, MANY))
        return [f"`{name}`", f"{less:.0f} MB", f"{more:.0f} MB", f"{more / less:.2f}"]

    table(["Command", f"{FEW} pictures", f"{MANY} pictures", "Ratio"], map(row, commands(FEW)))

    with Image.open(photos[0]) as picture:
        picture.convert("RGB").resize((8000, 6000)).save(large := work / "large.jpg")
    outputs = {"encode": work / "large.npz", "reconstruct": work / "large"}
    rows = (
        [f"`{name}`", f"{peak(name, work / 'vqvae', large, '--out', out):.0f} MB"]
        for name, out in outputs.items()
    )
    table(["Command", "48 megapixels"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    photos = sorted(parser.parse_args().photos.rglob("*.jpg"))
    if len(photos) < MANY:
        raise SystemExit(f"Found {len(photos)} .jpg files. Name a folder with {MANY} or more.")
    with tempfile.TemporaryDirectory() as work:
        measure(photos, Path(work))


if __name__ == "__main__":
    main()
