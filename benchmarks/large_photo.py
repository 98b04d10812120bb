"""Translating a very large photograph.

    python benchmarks/large_photo.py MODEL PHOTO

PHOTO may be a folder, for its first file. It is enlarged to 24 megapixels and translated by the
command, whose peak memory is reported. At 6 megapixels, its tiles are compared with one pass.
"""

import argparse
import math
import tempfile
from pathlib import Path
from unittest import mock

import torch
from PIL import Image
from running import IMPASTO, call
from scoring import read

import impasto
from impasto.inference import tiling


def photograph(model: Path, photo: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, Image.open(photo) as picture:
        large, medium = Path(folder, "large.jpg"), Path(folder, "medium.png")
        picture.convert("RGB").resize((6000, 4000)).save(large)
        picture.convert("RGB").resize((3000, 2000)).save(medium)
        done = call(*IMPASTO, "translate", model, large, "--out", Path(folder, "out"), threads=2)
        image, loaded = read([medium], "RGB"), impasto.load(model, device="cpu")
    print(f"24 megapixels: {done.seconds:.0f} s, {done.peak_megabytes:.0f} MB at the peak.")
    with mock.patch.object(tiling, "_BYTES", 2**40):
        whole = loaded.translate(image)
    for name, affordable in {"measured": math.inf, "corrected until they settle": 0}.items():
        # One pass holds the same share of the picture as at 24 megapixels.
        with mock.patch.multiple(tiling, _BYTES=tiling._BYTES // 4, _BYTES_TO_MEASURE=affordable):
            errors = 255 * (loaded.translate(image) - whole).abs()
        print(f"Statistics {name}: off by {errors.mean():.3f} of 255, at most {errors.max():.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photo", type=Path)
    options = parser.parse_args()
    torch.set_num_threads(1)
    photograph(
        options.model, min(options.photo.iterdir()) if options.photo.is_dir() else options.photo
    )


if __name__ == "__main__":
    main()
