"""The tokenizers' demo, which shows reconstructions."""

from pathlib import Path

from impasto.data.demo import data, examples, save_rows
from impasto.nn.coder import Coder

__all__ = ["data", "show"]


def show(model: Coder, folder: Path) -> None:
    images = examples(model.spec.channels)
    save_rows({"original": images, "restored": model.reconstruct(images)}, folder)
