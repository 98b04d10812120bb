"""What `denoise` makes of real noise on one thread, beside other ways with the same time.

    python benchmarks/denoising.py DATA --out FOLDER

Each PSNR is taken after fitting a gain and an offset to the picture. CAREamics takes part if the
variable CAREAMICS_PYTHON names the Python of an environment that has it.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from running import folders, steps_of, table, train, train_peer, translate
from trials import scored

Picture = NDArray[np.float64]
SECONDS, STACK_SECONDS = 180, 45
BLURS = [quarters / 4 for quarters in range(3, 16)]
STACK = "xyz_calibrated_16bit__golgi_bfa.tif"


def read(path: Path) -> Picture:
    return np.asarray(tifffile.imread(path) if path.suffix == ".tif" else Image.open(path), float)


def read_all(folder: Path) -> list[Picture]:
    return [read(path) for path in sorted(folder.glob("[!.]*"))]


def psnr(results: Sequence[Picture], targets: Sequence[Picture], peak: float = 255) -> float:
    """The mean over pictures, each with the gain and the offset that fit it best."""
    errors = []
    for result, target in zip(results, targets, strict=True):
        x, y = (picture.ravel() - picture.mean() for picture in (result, target))
        errors.append(np.mean((x * (x @ y) / (x @ x) - y) ** 2))
    return float(np.mean(10 * np.log10(peak**2 / np.array(errors))))


def blurred(pictures: Sequence[Picture], sigma: float) -> list[Picture]:
    images = (Image.fromarray(picture.astype(np.uint8)) for picture in pictures)
    return [np.asarray(image.filter(ImageFilter.GaussianBlur(sigma)), float) for image in images]


def widefield(data: Path, out: Path) -> Iterator[list[str]]:
    noisy, clean = read_all(data / "testA"), read_all(data / "testB")

    def ours(recipe: str, training_data: Path, *settings: str) -> list[str]:
        run = out / recipe
        train(recipe, training_data, run, SECONDS, 0, *settings)
        score = scored(run, lambda: psnr(read_all(translate(run, data / "testA")), clean))
        return [f"{steps_of(run):,}", f"{score:.2f}"]

    yield ["The input", "", f"{psnr(noisy, clean):.2f}"]
    best = max(psnr(blurred(noisy, sigma), clean) for sigma in BLURS)
    yield ["The best Gaussian blur", "", f"{best:.2f}"]
    yield ["`denoise`, on the noisy pictures alone", *ours("denoise", data / "trainA")]
    if python := os.environ.get("CAREAMICS_PYTHON"):
        steps = train_peer("careamics_peer.py", data, out / "careamics", SECONDS, python=python)
        score = psnr(read_all(out / "careamics" / "results"), clean)
        yield ["CAREamics' Noise2Void, on the same", f"{steps:,}", f"{score:.2f}"]
    yield ["`pix2pix`, on the pairs", *ours("pix2pix", data, "data.flip=true", "data.turns=true")]

    columns = noisy, read_all(out / "denoise" / "results"), clean
    crops = [[column[number][150:390, 120:420] for column in columns] for number in (0, 3)]
    Image.fromarray(np.block(crops).astype(np.uint8)).save(out / "widefield.png")


def stack(path: Path, out: Path) -> Iterator[list[str]]:
    """A real stack, with added white noise of a tenth of its peak."""
    clean = read(path)
    peak = float(np.percentile(clean, 99.9))
    noisy = clean + 0.1 * peak * np.random.default_rng(0).normal(size=clean.shape)
    source = out / "stack.tif"
    tifffile.imwrite(source, noisy.astype(np.float32), imagej=True, metadata={"axes": "ZYX"})

    def ours(run: Path, *settings: str) -> list[str]:
        train("denoise", source, run, STACK_SECONDS, 0, *settings)
        score = scored(run, lambda: psnr(read_all(translate(run, source)), [clean], peak))
        return [f"{steps_of(run):,}", f"{score:.2f}"]

    yield ["The input", "", f"{psnr([noisy], [clean], peak):.2f}"]
    yield ["`denoise`, in 3-D", *ours(out / "volume")]
    yield ["Slice by slice, with `data.neighbours=0`", *ours(out / "slices", "data.neighbours=0")]


def main() -> None:
    options = folders(__doc__).parse_args()
    data, out = options.data, options.out
    table(["On w2s_widefield", "Steps", "PSNR"], widefield(data / "w2s_widefield", out))
    table(["On a Golgi stack", "Steps", "PSNR"], stack(data / "stacks3d" / STACK, out))


if __name__ == "__main__":
    main()
