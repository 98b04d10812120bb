"""The tokenizers' demo, which shows reconstructions."""

from pathlib import Path

from impasto.inference.coder import Coder
from impasto.inference.results.demo import data, examples, save_rows

__all__ = ["data", "show"]


def show(model: Coder, folder: Path) -> None:
    images = examples(model.spec.channels)
    save_rows({"original": images, "restored": model.reconstruct(images)}, folder)
