"""The translators' demos: pix2pix fills in outlines, denoise cleans, and the others dye."""

import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from impasto.core.recipe import Recipe
from impasto.data.pixels.inputs import Inputs
from impasto.inference.results.demo import FASHION, as_png, derived, examples, save_rows
from impasto.models.translation.model import Translating
from impasto.models.translation.resizing import as_channels


def data(recipe: type[Recipe]) -> Path:
    return {"pairs": outlines, "noisy": noisy}.get(str(recipe.reads), tints)()


def show(model: Translating, folder: Path) -> None:
    fills_outlines = model.spec.domains.in_pairs and not model.spec.domains.swapped
    images = examples(model.spec.channels, outline if fills_outlines else Image.Image.copy)
    if model.spec.kind == "noisy":
        images = examples(model.spec.channels, speckled)
    rows = {"input": images, "result": model.translate(images)}
    channels = max(row.shape[1] for row in rows.values())
    save_rows({label: as_channels(row, channels) for label, row in rows.items()}, folder)


def outlines() -> Path:
    """The clothes as B, and their outlines as A."""

    def members() -> Iterator[tuple[str, bytes]]:
        for number, (_, picture) in enumerate(Inputs(FASHION)):
            for domain, image in {"A": outline(picture), "B": picture}.items():
                yield f"{domain}/{number:04d}.png", as_png(image)

    return derived("demo-outlines", members())


def tints() -> Path:
    """Half of the clothes as A, and the other half as B, each in a colour from red to yellow."""

    def members() -> Iterator[tuple[str, bytes]]:
        for number, (_, picture) in enumerate(Inputs(FASHION)):
            if number % 2 == 0:
                yield f"trainA/{number:04d}.png", as_png(picture)
            else:
                dyed = ImageOps.colorize(picture, "black", (255, number * 37 % 230, 20))
                yield f"trainB/{number:04d}.png", as_png(dyed)

    return derived("demo-tints", members())


def noisy() -> Path:
    pictures = enumerate(picture for _, picture in Inputs(FASHION))
    return derived("demo-noisy", ((f"{n:04d}.png", as_png(speckled(x))) for n, x in pictures))


def speckled(picture: Image.Image) -> Image.Image:
    levels = np.asarray(picture.convert("L"))
    noise = np.random.default_rng(zlib.crc32(levels.tobytes())).normal(64, 25, levels.shape)
    return Image.fromarray((levels / 2 + noise).clip(0, 255).astype(np.uint8))


def outline(picture: Image.Image) -> Image.Image:
    shape = picture.convert("L").point(lambda level: 255 * (level > 24))
    framed = shape.crop((-1, -1, shape.width + 1, shape.height + 1))
    return framed.filter(ImageFilter.FIND_EDGES).crop((1, 1, shape.width + 1, shape.height + 1))
