"""Writing tiny datasets of pictures."""

import numpy as np
from PIL import Image

COLOURS = {"red": (230, 40, 30), "green": (40, 200, 50), "blue": (30, 60, 230)}


def write_shapes(folder, per_class=10, size=8):
    """Squares of the class's colour, at random places on black."""
    random = np.random.default_rng(0)
    for name, colour in {"blue": (30, 60, 230), "red": (230, 40, 30)}.items():
        (folder / name).mkdir(parents=True)
        for index in range(per_class):
            pixels = np.zeros((size, size, 3), np.uint8)
            row, column = random.integers(0, size // 2 + 1, 2)
            pixels[row : row + size // 2, column : column + size // 2] = colour
            Image.fromarray(pixels).save(folder / name / f"{index}.png")
    return folder


def write_captioned_shapes(folder, each=6):
    """Squares and bars in three colours, each with two captions in a file beside it."""
    random = np.random.default_rng(0)
    folder.mkdir(parents=True)
    for name, colour in COLOURS.items():
        for shape, width in {"square": 4, "bar": 8}.items():
            for index in range(each):
                pixels = np.zeros((8, 8, 3), np.uint8)
                row, column = random.integers(0, [5, 9 - width])
                pixels[row : row + 4, column : column + width] = colour
                path = folder / f"{len(list(folder.glob('*.png')))}-{index}.png"
                Image.fromarray(pixels).save(path)
                path.with_suffix(".txt").write_text(
                    f"a {name} {shape}\none {name} {shape} on black"
                )
    return folder


def write_noise(path, size=(8, 8), mode="RGB", **options):
    """A random picture of `size`, as (height, width)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(list(path.name.encode()))
    picture = Image.fromarray(random.integers(0, 256, (*size, 4), np.uint8))
    (picture if mode == "RGBA" else picture.convert("RGB").convert(mode)).save(path, **options)
    return path
