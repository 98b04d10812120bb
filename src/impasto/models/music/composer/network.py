"""The composer's networks, which score the options of its questions."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, silu

from impasto.core.seeds import Noise
from impasto.core.settings import Settings
from impasto.data.midi.chords import NO_CHORD
from impasto.data.midi.keys import KEYS, Key
from impasto.data.midi.metre import COMMON_TIME
from impasto.models.music.composer.questions import Question, ask_chord, ask_plan, ask_step
from impasto.models.music.composer.sheets import LeadSheet
from impasto.nn.blocks import zero_
from impasto.nn.limits import Dropout, Width


class Chooser(nn.Module):
    """A conditional logit (McFadden 1974): an option scores the sum of the weights of its codes.

    A small network makes those weights from the context.
    """

    def __init__(self, sizes: tuple[int, int], width: int) -> None:
        super().__init__()
        self.hear = nn.Linear(sizes[0], width)
        nn.init.normal_(self.hear.weight, std=0.1)
        self.expand, self.contract = nn.Linear(width, 2 * width), nn.Linear(width, width)
        self.weigh = nn.Linear(width, sizes[1])
        zero_(self.weigh)

    def forward(self, context: Tensor, options: Tensor, kept: Tensor | None = None) -> Tensor:
        """Codes (n, I) and (n, J, N) -> logits (n, N). `kept` (n, D) scales the hidden features."""
        flags = self.hear.weight.new_zeros(len(context), self.hear.in_features)
        h = self.hear(flags.scatter(1, context.long(), 1))
        value, gate = self.expand(h if kept is None else h * kept).chunk(2, 1)
        h = h + self.contract(value * silu(gate))
        weights = self.weigh(h if kept is None else h * kept).float()
        scores = weights.gather(1, options.flatten(1).long()).view(options.shape)
        # A code that all options share decides nothing. Adam would blow its rounding errors up.
        return (scores * (options != options[:, :, :1]).any(2, keepdim=True)).sum(1)


class Composer(nn.Module):
    """A chooser of chords; and, if there is a tune to write, one of plans and one of steps."""

    class Config(Settings):
        width: Width = 96
        """Width of its networks."""
        dropout: Dropout = 0.15
        """Share of their features that training hides, against learning tunes by heart."""

    keys: Tensor
    """How often the corpus is in each of the 24 keys."""
    centres: Tensor
    """How often its tunes lie around each MIDI pitch. At 0 are the bars that have no tune."""

    def __init__(self, config: Config, *, writes_tunes: bool) -> None:
        super().__init__()
        self.config, self.writes_tunes = config, writes_tunes
        sheet = LeadSheet.of(np.zeros((0, 3), int), np.array([NO_CHORD] * 16), COMMON_TIME, Key(0))
        first, yes = np.zeros(1, int), np.ones(1, bool)
        questions = {"chords": ask_chord(sheet, first, yes, yes)}
        if writes_tunes:
            questions |= {"plan": ask_plan(sheet, first), "tune": ask_step(sheet, first, yes, yes)}
        self.choosers = nn.ModuleDict(
            {name: Chooser(question.sizes, config.width) for name, question in questions.items()}
        )
        self.register_buffer("keys", torch.zeros(len(KEYS)))
        self.register_buffer("centres", torch.zeros(128))

    def error(self, lessons: Mapping[str, Mapping[str, Tensor]], noise: Noise) -> dict[str, Tensor]:
        """Each chooser's mean surprise at the answers of a batch of `Lessons`."""
        errors = {}
        for name, chooser in self.choosers.items():
            context, options, answers = (
                lessons[name][key] for key in ("context", "options", "answers")
            )
            kept = None
            if self.training:
                chances = noise.bulk_uniform(answers.shape[1], self.config.width).flatten(0, 1)
                kept = (chances >= self.config.dropout) / (1 - self.config.dropout)
            logits = chooser(context.flatten(0, 1), options.flatten(0, 1), kept)
            surprise = cross_entropy(logits, answers.flatten(), ignore_index=-1, reduction="none")
            errors[name] = surprise.mean()
        return errors

    def logits(self, name: str, question: Question) -> np.ndarray:
        """The scores of the options of a single question."""
        codes = (torch.from_numpy(own.copy()).to(self.keys.device) for own in question[:2])
        return self.choosers[name](*codes)[0].float().cpu().numpy().astype(np.float64)
