"""The demo of music, which learns from synthetic pieces."""

from pathlib import Path

from impasto.core.notices import notice
from impasto.core.recipe import Recipe
from impasto.inference.results.demo import derived
from impasto.inference.results.jobs import fresh_job
from impasto.models.music.commands.sample import sample
from impasto.models.music.model import Music
from impasto.models.music.synthetic import compose


def data(recipe: type[Recipe]) -> Path:
    members = ((f"{seed:03d}.mid", compose(seed).midi(110)) for seed in range(200))
    return derived("demo-band", members)


def show(model: Music, folder: Path) -> None:
    chords = "C G Am F C Am [Dm G] C" if "chords" in model.ensemble.conditions else None
    with fresh_job(folder) as job:
        sample(model, job, chords=chords, bars=8, wav=True)
    notice(f"It has learned from synthetic pieces, composed by rule. Listen in {folder}.")
