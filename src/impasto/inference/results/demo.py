"""The demo of a model that draws pictures, and what the other families' demos share."""

import io
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from impasto.core.model import Model
from impasto.core.recipe import Recipe
from impasto.core.recipe_monitoring import Sheet
from impasto.data.pixels.inputs import Inputs
from impasto.inference.results.jobs import fresh_job
from impasto.inference.results.samples import write_samples
from impasto.io.reading.decoding import to_pixels
from impasto.io.writing.pictures import save_png
from impasto.io.writing.sheets import contact_sheet
from impasto.storage.atomic import written_aside
from impasto.storage.cache import cache_folder, lock_for

FASHION = Path(__file__).parents[2] / "demo_data" / "fashion-mnist.zip"


def data(recipe: type[Recipe]) -> Path:
    return FASHION


def show(model: Model, folder: Path) -> None:
    with fresh_job(folder) as job:
        write_samples(model, job, n=50)


def examples(
    channels: int, change: Callable[[Image.Image], Image.Image] = Image.Image.copy
) -> Tensor:
    """Twenty of the clothes, (N, C, H, W) in [0, 1]."""
    inputs = Inputs(FASHION)
    inputs.names = inputs.names[:: len(inputs.names) // 20][:20]
    pixels = (to_pixels(change(picture), channels=channels) for _, picture in inputs)
    return torch.stack(list(map(torch.from_numpy, pixels))).permute(0, 3, 1, 2) / 255


def save_rows(rows: Mapping[str, Tensor], folder: Path) -> None:
    """Draw the `examples`, each above what a model has made of it."""
    halves = [row.unflatten(0, (2, 10)) for row in rows.values()]
    pictures = torch.stack(halves, 1).flatten(0, 2)
    save_png(contact_sheet(Sheet(pictures, 10, [*rows, *rows])), folder / "grid.png")


def derived(name: str, members: Iterator[tuple[str, bytes]]) -> Path:
    """Write a demo's data as a zip file in the cache folder, unless it is there."""
    path = cache_folder() / f"{name}.zip"
    with lock_for(name):
        if not path.exists():
            with written_aside(path) as aside, zipfile.ZipFile(aside, "w") as archive:
                for member, content in members:
                    archive.writestr(member, content)
    return path


def as_png(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()
