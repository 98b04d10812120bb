"""Denoising and enlarging with default settings, beside a plain U-Net with the same time.

    python benchmarks/restoration.py DATA --out FOLDER

Ours are scored on the files that `translate` writes.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tifffile
import torch
import unet_peer
from photo_scoring import photographs
from PIL import Image
from running import folders, steps_of, table, train, translate
from torch import Tensor
from trials import SCALE, scored, timed

CELL_SECONDS, PHOTO_SECONDS, FACTOR = 90, 150, 4


def plain_unet(
    run: Path, seconds: float, inputs: Sequence[Tensor], targets: Sequence[Tensor], test: Tensor
) -> tuple[int, Tensor]:
    """The baseline's steps, and its results for the `test` pictures."""

    def work() -> int:
        restore, steps = unet_peer.train(inputs, targets, SCALE * seconds)
        run.mkdir()
        torch.save(torch.stack(list(map(restore, test))), run / "results.pt")
        return steps

    steps = timed(run, ["plain U-Net", SCALE * seconds], work)
    return steps, torch.load(run / "results.pt")


def denoising(data: Path, out: Path) -> Iterator[list[str]]:
    def read(folder: Path) -> Tensor:
        planes = [tifffile.imread(path) for path in sorted(folder.glob("*.tif"))]
        return torch.from_numpy(np.stack(planes).astype(np.float32))[:, None]

    a, b, noisy, clean = (read(data / name) for name in ("trainA", "trainB", "testA", "testB"))

    def scores(results: Tensor) -> dict[str, float]:
        error = (results - clean).square().mean().sqrt()
        return {"rmse": error.item(), "drift": (results.mean() / clean.mean() - 1).item()}

    def row(name: str, steps: int, scores: dict[str, float]) -> list[str]:
        return [name, f"{steps:,}", f"{scores['rmse']:.1f}", f"{scores['drift']:+.2%}"]

    run = out / "cells"
    train("pix2pix", data, run, CELL_SECONDS, 0)
    ours = scored(run, lambda: scores(read(translate(run, data / "testA"))))
    yield row("`pix2pix`", steps_of(run), ours)
    steps, results = plain_unet(out / "cells-unet", CELL_SECONDS, a, b, noisy)
    yield row("Plain U-Net", steps, scored(out / "cells-unet", lambda: scores(results)))


def small(picture: Image.Image) -> Image.Image:
    return picture.resize([side // FACTOR for side in picture.size], Image.Resampling.BICUBIC)


def blurred(picture: Image.Image) -> Image.Image:
    return small(picture).resize(picture.size, Image.Resampling.BICUBIC)


def opened(folder: Path) -> list[Image.Image]:
    return [Image.open(path).convert("RGB") for path in photographs(folder)]


def stacked(pictures: Sequence[Image.Image]) -> Tensor:
    """(N, 3, H, W), in levels of 255."""
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2).float()


def enlarging(data: Path, out: Path) -> Iterator[list[str]]:
    known, test = opened(data / "train"), opened(data / "test")
    inputs = out / "small"
    inputs.mkdir(exist_ok=True)
    for number, picture in enumerate(test):
        small(picture).save(inputs / f"{number:04d}.png")
    targets = stacked(test)

    def scores(results: Tensor) -> dict[str, float]:
        images = results.round().clamp(0, 255)
        psnr = 10 * (255**2 / (images - targets).square().mean((1, 2, 3))).log10().mean()
        detail = images.diff(dim=3).abs().mean() / targets.diff(dim=3).abs().mean()
        return {"psnr": psnr.item(), "detail": detail.item()}

    def row(name: str, steps: int, scores: dict[str, float]) -> list[str]:
        return [name, f"{steps:,}", f"{scores['psnr']:.2f}", f"{scores['detail']:.0%}"]

    def ours(name: str, run: Path, *settings: str) -> list[str]:
        train("pix2pix", data, run, PHOTO_SECONDS, 0, f"data.input=shrunk{FACTOR}", *settings)
        found = scored(run, lambda: scores(stacked(opened(translate(run, inputs)))))
        return row(name, steps_of(run), found)

    yield ours("`pix2pix`", out / "faithful")
    yield ours("With `weights.adversarial=1`", out / "sharp", "weights.adversarial=1")
    bicubic = stacked(list(map(blurred, test)))
    pairs = stacked(list(map(blurred, known))), stacked(known)
    steps, results = plain_unet(out / "photos-unet", PHOTO_SECONDS, *pairs, bicubic)
    yield row("Plain U-Net", steps, scored(out / "photos-unet", lambda: scores(results)))
    yield row("Bicubic", 0, scores(bicubic))


def main() -> None:
    options = folders(__doc__).parse_args()
    data, out = options.data, options.out
    header = ["Denoising cells_lowlight", "Steps", "RMSE in counts", "Change in the mean"]
    table(header, denoising(data / "cells_lowlight", out))
    table(["Enlarging flowers256", "Steps", "PSNR", "Detail"], enlarging(data / "flowers256", out))


if __name__ == "__main__":
    main()
