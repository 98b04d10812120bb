"""Landscapes painted by rule, for the demo: a sky with clouds, ranges of mountains, and a lake."""

from typing import NamedTuple

import numpy as np
from PIL import Image

Colour = tuple[int, int, int]


class Light(NamedTuple):
    """The colours of one time of day."""

    zenith: Colour
    horizon: Colour
    clouds: Colour
    rock: Colour
    forest: Colour


LIGHTS = {
    "dawn": Light((110, 130, 200), (255, 205, 175), (255, 225, 215), (150, 115, 150), (35, 55, 70)),
    "noon": Light((40, 105, 205), (185, 215, 240), (255, 255, 255), (125, 130, 135), (40, 90, 35)),
    "sunset": Light((70, 45, 105), (255, 160, 50), (245, 95, 70), (120, 55, 70), (30, 18, 28)),
    "night": Light((5, 8, 35), (40, 120, 140), (70, 215, 160), (45, 65, 105), (5, 14, 26)),
}

_SIDE = 128
_RANGES = 3
_ROWS = np.linspace(0, 1, _SIDE)[:, None]


def paint(light: Light, seed: int) -> Image.Image:
    """Paint one landscape of 128 pixels a side."""
    random = np.random.default_rng(seed)
    colours = np.array(light) * random.uniform(0.88, 1.12, (len(light), 3))
    zenith, horizon, clouds, rock, forest = colours
    shore = random.uniform(0.62, 0.82)

    picture = _blend(zenith, horizon, (_ROWS / shore * 1.5) ** 1.5)
    cover = 2 * _fractal(random, rows=6, columns=2) + random.uniform(-0.5, 0.3)
    picture = _blend(picture, clouds, 0.85 * np.clip(cover, 0, 1))

    tallest = random.uniform(0.22, 0.4)
    for nearness in np.linspace(0, 1, _RANGES):
        height = tallest * (1 - 0.75 * nearness)
        outline = _fractal(random, rows=1, columns=3)[0]
        depth = _ROWS - (shore - height - 0.13 * outline)
        relief = _fractal(random, rows=4, columns=8, roughness=0.7)
        ground = _blend(rock, forest, np.array(nearness)) * (1 + 0.3 * relief[..., None])
        if nearness == 0:
            snow = _blend(clouds, np.full(3, clouds.mean()), np.array(0.7))
            ground = _blend(ground, snow, 30 * (0.04 + 0.07 * relief - depth))
        ground = _blend(ground, horizon, (1 - nearness) * (0.15 + 1.8 * depth))
        picture = _blend(picture, ground, depth * _SIDE)

    picture = _with_lake(picture, round(shore * _SIDE), random)
    return Image.fromarray(picture.clip(0, 255).astype(np.uint8))


def _with_lake(picture: np.ndarray, shore: int, random: np.random.Generator) -> np.ndarray:
    """Replace the rows from `shore` down by a rippled mirror image of those above."""
    ripples = _fractal(random, rows=48, columns=3)[shore:]
    mirrored = shore - 1 - np.arange(_SIDE - shore)[:, None] * 1.3 + 3 * ripples
    rows = mirrored.clip(0, shore - 1).astype(int)
    lake = picture[rows, np.arange(_SIDE)] * (0.78 + 0.06 * ripples[..., None])
    return np.concatenate([picture[:shore], lake])


def _fractal(
    random: np.random.Generator, *, rows: int, columns: int, roughness: float = 0.5
) -> np.ndarray:
    """Smooth noise (H, W) in about [-1, 1]: a coarse grid of random values, and ever finer ones."""
    total = np.zeros((_SIDE, _SIDE))
    for octave in range(5):
        grid = random.uniform(-1, 1, (rows * 2**octave, columns * 2**octave)).astype(np.float32)
        smooth = Image.fromarray(grid).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
        total += np.asarray(smooth) * roughness**octave
    return total


def _blend(below: np.ndarray, above: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    """Lay one colour or picture over another. `opacity` has no axis for the channels."""
    return below + (above - below) * opacity.clip(0, 1)[..., None]
