"""Modules that turn a batch's class or text into a `Condition`, and the settings of guidance."""

import math
from typing import Any, ClassVar, Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import layer_norm, pad, rms_norm

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.errors import UserError
from impasto.core.model import Conditioning
from impasto.core.phases import Batch
from impasto.core.seeds import Noise
from impasto.core.settings import Settings
from impasto.core.specs import DataSpec, TextSpec
from impasto.core.text import Text
from impasto.nn.limits import Dropout, Width


class ConditionerSettings(Settings):
    width: Width | Literal["raw"] = 64
    """Width of a class's or a text's vector. raw passes a sentence's vector on as it is."""


class Guided(ConditionerSettings):
    dropout: Dropout = 0.1
    """Share of training examples whose class or text is withheld. Guidance needs some."""
    guidance: NonNegativeFloat = 1.5
    """Default classifier-free guidance. 1 is none; more is truer to what is asked, less varied."""


class Conditioner(nn.Module):
    """Turns a batch's class or text into a `Condition`. This base class gives an empty one."""

    field: ClassVar[str | None] = None
    """The field of a batch that it reads."""
    spec = ConditionSpec()

    def read(self, batch: Batch) -> Conditioning:
        """The batch's classes or texts, as `forward` takes them."""
        return None if self.field is None else batch[self.field]

    def of(self, batch: Batch, drop: Tensor | None = None) -> Condition:
        """The condition of a batch's own classes or texts."""
        return self(self.read(batch), drop)

    def forward(self, request: Any, drop: Tensor | None = None) -> Condition:
        """Embed a batch's classes or texts. Where `drop` (B,) is true, they are withheld."""
        return Condition()


class ClassConditioner(Conditioner):
    """A learned vector per class, and one more for "no class", which guidance needs."""

    field = "label"

    def __init__(self, classes: int, width: int, *, spread: float) -> None:
        """`spread` is the standard deviation that the vectors start with."""
        super().__init__()
        self.spec = ConditionSpec(vector=width)
        self.embedding = nn.Embedding(classes + 1, width)
        nn.init.normal_(self.embedding.weight, std=spread)

    def forward(self, labels: Tensor, drop: Tensor | None = None) -> Condition:
        if drop is not None:
            labels = labels.masked_fill(drop, self.embedding.num_embeddings - 1)
        return Condition(vector=self.embedding(labels))


class TextConditioner(Conditioner):
    """Projects a sentence's vector, and any word vectors, into a `Condition`.

    A dataset's captions are much alike, so their mean is taken out, and the projection starts
    along the directions in which they differ. What is new in a prompt, such as its wording, then
    adds little noise; and as the result is normalised, it does not dilute the rest either.
    A withheld text is learned, as a vector and as a word.
    """

    field = "text"
    mean: Tensor
    gain: Tensor

    def __init__(self, text: TextSpec, width: int, *, spread: float) -> None:
        """`spread` is the root mean square of the sentence's vector."""
        super().__init__()
        self.spec = ConditionSpec(vector=width, sequence=width if text.word_width else 0)
        self.spread = spread
        self.register_buffer("mean", torch.zeros(text.width))
        self.register_buffer("gain", torch.zeros(()))
        self.sentence = nn.Linear(text.width, width, bias=False)
        nn.init.zeros_(self.sentence.weight)
        self.no_sentence = nn.Parameter(torch.zeros(width))
        if text.word_width:
            self.words = nn.Linear(text.word_width, width)
            self.no_word = nn.Parameter(torch.zeros(1, 1, width))

    @torch.no_grad()
    def start(self, sentences: Tensor) -> None:
        """Measure some training captions (N, D), unless that has been done or all are the same."""
        if self.gain or (sentences == sentences[0]).all():
            return
        centred = sentences - sentences.mean(0)
        gain = centred.square().sum(1).mean().rsqrt()
        weight = torch.randn(self.spec.vector, len(centred)) @ centred
        self.mean.copy_(sentences.mean(0))
        self.gain.copy_(gain)
        self.sentence.weight.copy_(weight / (gain * centred @ weight.T).square().mean().sqrt())

    def forward(self, text: Text, drop: Tensor | None = None) -> Condition:
        vector = self.sentence((text["sentence"] - self.mean) * self.gain).to(self.mean.dtype)
        vector = self.spread * rms_norm(vector, vector.shape[1:], eps=1e-3)
        if drop is not None:
            vector = torch.where(drop[:, None], self.no_sentence, vector)
        if not self.spec.sequence:
            return Condition(vector)
        words = self.words(layer_norm(text["words"], text["words"].shape[2:]))
        mask = text["mask"] if drop is None else text["mask"] & ~drop[:, None]
        # Every text begins with the word for none, so attention always has something to rest on.
        sequence = torch.cat([self.no_word.expand(words.shape[0], 1, -1), words], 1)
        return Condition(vector, sequence, pad(mask, (1, 0), value=True))


class RawSentence(Conditioner):
    """Passes on the sentence's own vector, as published networks take it; zeros if withheld."""

    field = "text"

    def __init__(self, text: TextSpec) -> None:
        super().__init__()
        self.spec = ConditionSpec(vector=text.width)

    def forward(self, text: Text, drop: Tensor | None = None) -> Condition:
        vector = text["sentence"]
        return Condition(vector if drop is None else vector.masked_fill(drop[:, None], 0))


def build_conditioner(
    spec: DataSpec, settings: ConditionerSettings | None, *, spread: float = 1.0
) -> Conditioner:
    """The conditioner for the data's classes or captions. `spread` is its initial scale."""
    if spec.condition == "none":
        if settings is not None:
            raise UserError(
                "model.conditioner does not apply, as this run has no classes or captions. "
                "Leave it out."
            )
        return Conditioner()
    if settings is None:
        raise UserError(
            "model.conditioner=null is not possible with classes or captions. "
            "To do without, set condition=none."
        )
    if settings.width == "raw":
        if spec.text is None or spec.text.word_width:
            raise UserError("model.conditioner.width=raw is for sentence vectors. Give a number.")
        return RawSentence(spec.text)
    if spec.text is not None:
        return TextConditioner(spec.text, settings.width, spread=spread)
    return ClassConditioner(len(spec.classes), settings.width, spread=spread)


def withheld_in_training(settings: Guided | None, noise: Noise) -> Tensor | None:
    """Draw which rows (B,) train without their class or text."""
    return noise.uniform() < settings.dropout if settings else None


def guidance_scale(settings: Guided | None, guidance: float | None) -> float:
    """Check a requested guidance against a model's settings. None takes the model's default."""
    if guidance is None:
        guidance = settings.guidance if settings else 1.0
    if not 0 <= guidance < math.inf:
        raise UserError(f"A guidance of {guidance} is not possible. Give 0 or more; 1 is none.")
    if guidance != 1 and not settings:
        raise UserError(
            "This model has no classes or captions to be guided towards. Leave guidance out."
        )
    if guidance != 1 and settings and not settings.dropout:
        raise UserError(
            "With model.conditioner.dropout=0 a model never learns to do without, which "
            "guidance needs. Set the guidance (model.conditioner.guidance) to 1."
        )
    return guidance
