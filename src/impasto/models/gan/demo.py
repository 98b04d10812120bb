"""The GAN's demo, which learns from landscapes that are painted by rule."""

from collections.abc import Iterator
from pathlib import Path

from impasto.core.notices import notice
from impasto.core.recipe import Recipe
from impasto.inference.results.demo import as_png, derived
from impasto.inference.results.jobs import fresh_job
from impasto.inference.results.samples import write_samples
from impasto.inference.results.walks import write_walk
from impasto.models.gan.landscapes import LIGHTS, paint
from impasto.models.gan.model import Gan

_OF_EACH_CLASS = 50


def data(recipe: type[Recipe]) -> Path:
    def members() -> Iterator[tuple[str, bytes]]:
        for seed, name in enumerate(list(LIGHTS) * _OF_EACH_CLASS):
            yield f"{name}/{seed:03d}.png", as_png(paint(LIGHTS[name], seed))

    return derived("demo-landscapes", members())


def show(model: Gan, folder: Path) -> None:
    with fresh_job(folder) as job:
        write_samples(model, job, n=24)
    times_of_day = [name for name in LIGHTS if name in model.spec.classes]
    walk = folder / "walk.gif"
    write_walk(model, walk, frames=64, seed=[0, 1, 2, 3], label=times_of_day or None, loop=True)
    notice(f"It has learned from landscapes that were painted by rule. {walk} moves through a day.")
