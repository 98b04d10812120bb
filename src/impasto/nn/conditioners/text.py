"""Conditioning on text, from the vectors of a frozen encoder."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, pad, rms_norm

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.specs import TextSpec
from impasto.core.text import Text
from impasto.nn.conditioners.base import Conditioner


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

    def forward(self, given: Text, drop: Tensor | None = None) -> Condition:
        vector = self.sentence((given["sentence"] - self.mean) * self.gain).to(self.mean.dtype)
        vector = self.spread * rms_norm(vector, vector.shape[1:], eps=1e-3)
        if drop is not None:
            vector = torch.where(drop[:, None], self.no_sentence, vector)
        if not self.spec.sequence:
            return Condition(vector)
        words = self.words(layer_norm(given["words"], given["words"].shape[2:]))
        mask = given["mask"] if drop is None else given["mask"] & ~drop[:, None]
        # Every text begins with the word for none, so attention always has something to rest on.
        sequence = torch.cat([self.no_word.expand(len(words), 1, -1), words], 1)
        return Condition(vector, sequence, pad(mask, (1, 0), value=True))


class RawSentence(Conditioner):
    """Passes on the sentence's own vector, as published networks take it; zeros if withheld."""

    field = "text"

    def __init__(self, text: TextSpec) -> None:
        super().__init__()
        self.spec = ConditionSpec(vector=text.width)

    def forward(self, given: Text, drop: Tensor | None = None) -> Condition:
        vector = given["sentence"]
        return Condition(vector if drop is None else vector.masked_fill(drop[:, None], 0))
