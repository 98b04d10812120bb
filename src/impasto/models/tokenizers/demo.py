"""The tokenizers' demo, which shows reconstructions."""

from pathlib import Path

from impasto.data.demo import data, examples, save_rows
from impasto.nn.tokenizer import Tokenizer

__all__ = ["data", "show"]


def show(model: Tokenizer, folder: Path) -> None:
    images = examples(model.spec.channels)
    save_rows({"original": images, "from tokens": model.reconstruct(images)}, folder)
