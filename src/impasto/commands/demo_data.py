"""The data of the demos: what the package holds, and what is derived from it."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageFilter, ImageOps

from impasto.data.midi import scores
from impasto.data.midi.metre import Metre
from impasto.data.pixels.inputs import Inputs
from impasto.models.music.synthetic import compose
from impasto.storage.atomic import written_aside
from impasto.storage.cache import cache_folder, lock_for

FASHION = Path(__file__).parent.parent / "demo_data" / "fashion-mnist.zip"


def outlines() -> Path:
    """The clothes as B, and their outlines as A."""

    def members() -> Iterator[tuple[str, bytes]]:
        for number, (_, picture) in enumerate(Inputs(FASHION)):
            for domain, image in {"A": outline(picture), "B": picture}.items():
                image.save(file := io.BytesIO(), "PNG")
                yield f"{domain}/{number:04d}.png", file.getvalue()

    return _derived("demo-outlines", members())


def tints() -> Path:
    """Half of the clothes as A, and the other half as B, each in a colour from red to yellow."""

    def members() -> Iterator[tuple[str, bytes]]:
        for number, (_, picture) in enumerate(Inputs(FASHION)):
            if number % 2:
                picture = ImageOps.colorize(picture, "black", (255, number * 37 % 230, 20))
            picture.save(file := io.BytesIO(), "PNG")
            yield f"train{'AB'[number % 2]}/{number:04d}.png", file.getvalue()

    return _derived("demo-tints", members())


def pieces() -> Path:
    """Synthetic music."""
    scores.symusic()
    written = (scores.new_score(compose(seed), Metre(4, 4), 110, 0) for seed in range(200))
    members = ((f"{n:03d}.mid", score.dumps_midi()) for n, score in enumerate(written))
    return _derived("demo-pieces", members)


def outline(picture: Image.Image) -> Image.Image:
    shape = picture.convert("L").point(lambda level: 255 * (level > 24))
    framed = shape.crop((-1, -1, shape.width + 1, shape.height + 1))
    return framed.filter(ImageFilter.FIND_EDGES).crop((1, 1, shape.width + 1, shape.height + 1))


def _derived(name: str, members: Iterator[tuple[str, bytes]]) -> Path:
    """A zip file in the cache folder, which is written once."""
    path = cache_folder() / f"{name}.zip"
    with lock_for(name):
        if not path.exists():
            with written_aside(path) as aside, zipfile.ZipFile(aside, "w") as archive:
                for member, content in members:
                    archive.writestr(member, content)
    return path
