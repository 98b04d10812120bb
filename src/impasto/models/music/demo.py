"""The demo of music, which learns from synthetic pieces."""

from pathlib import Path

from impasto.core.notices import notice
from impasto.core.recipe import Recipe
from impasto.data.demo import derived
from impasto.data.midi import scores
from impasto.data.midi.metre import Metre
from impasto.models.music.commands.sample import sample
from impasto.models.music.model import Music
from impasto.models.music.synthetic import compose


def data(recipe: type[Recipe]) -> Path:
    scores.symusic()
    pieces = (scores.new_score(compose(seed), Metre(4, 4), 110, 0) for seed in range(200))
    members = ((f"{n:03d}.mid", score.dumps_midi()) for n, score in enumerate(pieces))
    return derived("demo-pieces", members)


def show(model: Music, folder: Path) -> None:
    chords = "C G Am F C Am [Dm G] C" if "chords" in model.conditioner.given else None
    sample(model, folder, chords=chords, bars=8, wav=True)
    notice(f"It has learned from synthetic pieces, composed by rule. Listen in {folder}.")
