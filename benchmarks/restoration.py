"""Denoising and enlarging with default settings, beside a plain U-Net with the same time.

    python benchmarks/restoration.py --out FOLDER [--cells CELLS] [--photos PHOTOS]

CELLS has 16-bit TIFFs in trainA, trainB, testA and testB. PHOTOS has train/ and test/, whose
pictures are enlarged four times. Ours are scored on the files that `translate` writes. A second
call keeps our runs that have finished.
"""

import argparse
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tifffile
import torch
import unet_peer
from photo_scoring import photographs
from PIL import Image
from running import DEVICE, IMPASTO, call, table, train
from torch import Tensor

import impasto

FACTOR, SHOWN = 4, 6


def ours(data: Path, inputs: Path, run: Path, seconds: float, *settings: str) -> tuple[Path, int]:
    if not (run / "results").exists():
        shutil.rmtree(run, ignore_errors=True)
        train("pix2pix", data, run, seconds, 0, *settings)
        call(*IMPASTO, "translate", run, inputs, "--out", run / "results", "--device", DEVICE)
    return run / "results", impasto.Run(run).step


def denoising(data: Path, out: Path, seconds: float) -> Iterator[list[object]]:
    def read(folder: Path) -> Tensor:
        planes = [tifffile.imread(path) for path in sorted(folder.glob("*.tif"))]
        return torch.from_numpy(np.stack(planes).astype(np.float32))[:, None]

    a, b, noisy, clean = (read(data / name) for name in ("trainA", "trainB", "testA", "testB"))

    def row(name: str, steps: int, results: Tensor) -> list[object]:
        error, drift = (results - clean).square().mean().sqrt(), results.mean() / clean.mean() - 1
        return [name, f"{steps:,}", f"{error:.1f}", f"{drift:+.2%}"]

    restore, steps = unet_peer.train(a, b, seconds)
    yield row("Plain U-Net", steps, torch.stack(list(map(restore, noisy))))
    results, steps = ours(data, data / "testA", out / "cells", seconds)
    yield row("`pix2pix`", steps, read(results))
    rows = [own[:, 0, 160:320, 160:320] for own in (noisy, read(results), clean)]
    limits = [np.percentile(own, (0.5, 99.8)) for own in (rows[0], rows[2], rows[2])]
    levels = [
        np.interp(np.hstack(list(own)), ends, (0, 255))
        for own, ends in zip(rows, limits, strict=True)
    ]
    Image.fromarray(np.vstack(levels).astype(np.uint8)).save(out / "cells.png")


def enlarging(data: Path, out: Path, seconds: float) -> Iterator[list[object]]:
    def small(picture: Image.Image) -> Image.Image:
        return picture.resize([side // FACTOR for side in picture.size], Image.Resampling.BICUBIC)

    def blurred(picture: Image.Image) -> Image.Image:
        return small(picture).resize(picture.size, Image.Resampling.BICUBIC)

    def tensors(pictures: Sequence[Image.Image]) -> list[Tensor]:
        return [torch.from_numpy(np.array(own)).permute(2, 0, 1).float() for own in pictures]

    known, test = (
        [Image.open(p).convert("RGB") for p in photographs(data / own)] for own in ("train", "test")
    )
    (inputs := out / "small").mkdir(parents=True, exist_ok=True)
    for number, picture in enumerate(test):
        small(picture).save(inputs / f"{number:04d}.png")
    targets, sheet = torch.stack(tensors(test)), []

    def row(name: str, steps: int, results: Sequence[Tensor]) -> list[object]:
        images = torch.stack(list(results)).round().clamp(0, 255)
        psnr = 10 * (255**2 / (images - targets).square().mean((1, 2, 3))).log10().mean()
        detail = images.diff(dim=3).abs().mean() / targets.diff(dim=3).abs().mean()
        sheet.append(images)
        return [name, f"{steps:,}", f"{psnr:.2f}", f"{detail:.0%}"]

    yield row("Bicubic", 0, bicubic := tensors(list(map(blurred, test))))
    restore, steps = unet_peer.train(tensors(list(map(blurred, known))), tensors(known), seconds)
    yield row("Plain U-Net", steps, list(map(restore, bicubic)))
    for name, more in {"faithful": (), "sharp": ("weights.adversarial=1",)}.items():
        results, steps = ours(
            data, inputs, out / name, seconds, f"data.input=shrunk{FACTOR}", *more
        )
        pictures = [Image.open(path) for path in photographs(results)]
        yield row(" ".join(["`pix2pix`", *more]), steps, tensors(pictures))
    crops = (
        own[:: len(test) // SHOWN, :, 64:192, 64:192][:SHOWN]
        for own in (sheet[0], *sheet[2:], targets)
    )
    grid = torch.cat([torch.cat(list(own), 2) for own in crops], 1)
    Image.fromarray(grid.permute(1, 2, 0).byte().numpy()).save(out / "enlarged.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--cells", type=Path)
    parser.add_argument("--photos", type=Path)
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.cells:
        table(["Run", "Steps", "RMSE", "Mean"], denoising(options.cells, options.out, 120))
    if options.photos:
        table(["Run", "Steps", "PSNR", "Detail"], enlarging(options.photos, options.out, 300))


if __name__ == "__main__":
    main()
