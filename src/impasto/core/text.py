"""Text conditioning: its settings, its form in a batch, and the encoding of prompts."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from impasto.core import catalog
from impasto.core.errors import UserError, suggestion
from impasto.core.notices import notice, warn
from impasto.core.settings import Settings
from impasto.core.specs import TextSpec

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
EXAMPLES = 8
NO_DEFAULT_PROMPT = (
    "This model holds none of its captions, so it has no default prompt. Say what to draw: "
    '--prompt "YOUR TEXT".'
)


class CaptionSettings(Settings):
    column: str | None = None
    """The column of the metadata file that holds the captions, if that is unclear."""


class TextSettings(CaptionSettings):
    encoder: str = "auto"
    """A hub name or a folder. auto is the data's own vectors, or else all-MiniLM-L6-v2."""
    revision: str | None = None
    """A branch, tag or commit of the encoder on the hub."""
    interpolation: bool = False
    """Train on random blends of each image's captions (Souza, Wehrmann and Ruiz 2020)."""


class WordSettings(TextSettings):
    max_words: PositiveInt = 64
    """The most tokens of a caption to attend to. The sentence's vector covers the rest too."""


class Text(TypedDict):
    sentence: Tensor
    """(B, D)."""
    words: NotRequired[Tensor]
    """(B, T, D')."""
    mask: NotRequired[Tensor]
    """(B, T), true where there is a word."""


Prompt = str | Sequence[str] | Tensor | None
"""A text, several to take in turn, sentence vectors (N, D), or None for some training captions."""


def tidy(text: str) -> str:
    """Normalise Unicode and white space, so that captions and prompts that look alike are equal."""
    whole = text.encode(errors="replace").decode()  # half of a surrogate pair is no character
    return " ".join(re.sub(r"[\0-\x1f]", " ", unicodedata.normalize("NFC", whole)).split())


class Prompts(nn.Module):
    """Encodes prompts as a `Text`. The encoder is no part of the model, and loads on first use."""

    known: Tensor

    def __init__(self, spec: TextSpec) -> None:
        super().__init__()
        self.spec = spec
        self._encoder: Any = None
        self._seen: set[str] = set()
        if spec.encoder is None:
            self.register_buffer("known", torch.zeros(len(spec.captions), spec.width))

    def use(self, name: str) -> None:
        """Take the encoder from elsewhere than the model records. A model may record none."""
        encoder = _load_encoder(name)
        if self.spec.encoder is not None:
            encoder.require_same(self.spec)
        elif encoder.width != self.spec.width:
            raise UserError(
                f"{name} gives vectors of width {encoder.width}, but this model was trained on "
                f"{self.spec.width}. Name the encoder that made its data's vectors."
            )
        self._encoder = encoder

    def texts(self, prompt: str | Sequence[str] | None) -> list[str]:
        if prompt is None:
            return list(self.spec.captions[:EXAMPLES])
        texts = [prompt] if isinstance(prompt, str) else list(prompt)
        if not texts or not all(isinstance(text, str) and tidy(text) for text in texts):
            raise UserError("A prompt is empty, or no text. Give some words for each.")
        return list(map(tidy, texts))

    def forward(self, prompt: Prompt) -> Text:
        if isinstance(prompt, Tensor | np.ndarray):
            return {"sentence": self._checked(torch.as_tensor(prompt))}
        texts, spec = self.texts(prompt), self.spec
        if not texts and (spec.encoder or self._encoder):
            raise UserError(NO_DEFAULT_PROMPT)
        if not texts or not (spec.captions or spec.encoder or self._encoder):
            raise UserError(
                "This model holds no captions, and knows text only by the sentence vectors that it "
                f"was trained on. Give some, (N, {spec.width}), as --vectors FILE.npy; or a "
                "--prompt with the --text-encoder that made them."
            )
        if self._encoder is None and spec.encoder is None:
            return {"sentence": self.known[[self._row(text) for text in texts]].cpu()}
        if self._encoder is None:
            encoder = _load_encoder(str(spec.encoder), spec.revision)
            encoder.require_same(spec)
            self._encoder = encoder
        if prompt is not None:
            self._warn_of_unreadable(texts)
        # One by one, so that a prompt's vector does not depend on its company, even by rounding.
        encoded = {text: self._encoder([text])[0] for text in set(texts)}
        result: Text = {"sentence": torch.stack([encoded[text][0] for text in texts])}
        if spec.word_width:
            if any(len(words) > spec.max_words for _, words in encoded.values()):
                notice(
                    f"The model attends to the first {spec.max_words} tokens of a prompt "
                    "(its text.max_words), and knows the rest by the sentence's vector."
                )
            cut = [encoded[text][1][: spec.max_words] for text in texts]
            result["words"] = pad_sequence(cut, batch_first=True)
            result["mask"] = pad_sequence([torch.ones(len(w), dtype=torch.bool) for w in cut], True)
        return result

    def _warn_of_unreadable(self, texts: Sequence[str]) -> None:
        """Once for each prompt, as a long job asks for its prompts again with every batch."""
        if new := [text for text in texts if text not in self._seen]:
            self._seen.update(new)
            if warning := self._encoder.unreadable_warning(new, "prompts"):
                warn(warning)

    def _row(self, text: str) -> int:
        if text not in self.spec.captions:
            raise UserError(
                f"This model was trained on precomputed vectors, and has none for {text!r}."
                f"{suggestion(text, self.spec.captions)} Give a caption from its config.json, "
                "--vectors FILE.npy, or the --text-encoder that made those vectors."
            )
        return self.spec.captions.index(text)

    def _checked(self, vectors: Tensor) -> Tensor:
        if self.spec.word_width:
            raise UserError("This model attends to words, so it needs a prompt, not its vector.")
        if vectors.shape[-1:] != (self.spec.width,) or not vectors.numel():
            raise UserError(
                f"The vectors are {tuple(vectors.shape)}. This model takes (N, {self.spec.width})."
            )
        if not vectors.isfinite().all():
            raise UserError("The vectors hold NaN or infinity. Compute them again.")
        return vectors.detach().reshape(-1, self.spec.width).float()


def _load_encoder(name: str, revision: str | None = None) -> Any:
    """By its path, since the encoder needs the hub, which stands above the contracts."""
    return catalog.import_class("impasto.nn.text_encoder:TextEncoder")(name, revision)
