"""Training a prior: each level's tokens, from those before them and from the coarser levels."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from impasto.core.batches import fixed_choice
from impasto.core.choices import Overrides
from impasto.core.errors import NotFinite, UserError
from impasto.core.phases import Batch, Loss, Phase, Step
from impasto.core.recipe import Recipe
from impasto.core.recipe_monitoring import Row, Sheet
from impasto.core.settings import Settings, Tree, default
from impasto.core.specs import Budget, ConditionKind, DataSpec
from impasto.core.text import TextSettings
from impasto.evaluation import health
from impasto.models.prior import sizing
from impasto.models.prior.model import Prior
from impasto.nn.augment import window
from impasto.nn.conditioners import guidance_scale, withheld_in_training
from impasto.nn.search import argmax

_MEASURED_PIXELS = 2**21


class PriorRecipe(Recipe):
    """New images, as tokens, on top of a trained dvae, vqvae or vqgan."""

    class Config(Settings):
        tokenizer: str | None = None
        """The trained tokenizer, as a run folder or a model folder. It is required."""
        condition: ConditionKind = "auto"
        """auto, none, class or text. auto takes captions if there are any, else class folders."""
        text: TextSettings = default({})
        level: NonNegativeInt | None = None
        """Train only this level; 0 is the finest. By default all train together."""
        shift: Annotated[int, Field(ge=0, le=256)] = 0
        """Move training images by up to so many pixels, which gives them other tokens each time."""
        model: Prior.Config = default({})

    adjustable = ("model.sampling", "model.conditioner.guidance")
    score = "loss"
    needs_tokenizer = True
    model: Prior

    @classmethod
    def defaults(cls, spec: DataSpec, budget: Budget, overrides: Overrides) -> Tree:
        return sizing.prior(spec, budget, sizing.PriorChoices.of(overrides)).tree()

    @classmethod
    def inherited(cls, settings: Tree, spec: DataSpec) -> Tree:
        """A model that says nothing of leftovers has none."""
        return {**settings, "model": {"leftovers": False, **settings["model"]}}

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        self.model = Prior(config.model, spec)
        self.shift, self.needs_pixels = config.shift, config.shift > 0
        count = len(self.model.levels)
        if config.level is not None and config.level >= count:
            raise UserError(
                f"level={config.level} is not possible: this tokenizer's levels are 0 (the finest) "
                f"to {count - 1}. Name one of those, or leave it out to train all."
            )
        self.numbers = range(count) if config.level is None else [config.level]

    def meet_tokenizer(self, examples: Any) -> None:
        model, pixels = self.model, self.model.spec.height * self.model.spec.width
        if model.leftovers is None:
            return

        def measured(rows: Any) -> tuple[Tensor, Tensor]:
            images = examples.batch(rows, rows.astype("uint64"))["image"].to(model.tokenizer.device)
            tokens = model.codec.encode({"image": images})
            return model.errors(images, tokens), tokens[0]

        rows = fixed_choice(examples, min(512, max(8, _MEASURED_PIXELS // pixels)))
        with model.tokenizer.inferring():
            model.leftovers.measure(measured(rows[n : n + 8]) for n in range(0, len(rows), 8))

    def initialize(self, batch: Batch) -> None:
        for number, level in enumerate(self.model.levels):
            if not level.trained:
                level.start(self.model.tokenizer.codebook(number))

    def start_from(self, source: Any) -> None:
        ours, theirs = self.model.spec, source.spec
        is_partial = len(self.numbers) < len(source.levels)
        if is_partial and (ours.classes, ours.condition) != (theirs.classes, theirs.condition):
            raise UserError(
                "The levels of train.init were trained with other classes or another condition, so "
                "they cannot be kept as they are. Use the same data and condition, or train all "
                "levels."
            )
        for level in source.untrained():  # it has nothing to hand on, and may differ in size
            source.levels[level] = self.model.levels[level]

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        return {"main": [self.model.levels[number] for number in self.numbers]}

    def phases(self) -> Sequence[Phase]:
        return [Phase("main", self._loss, updates="main")]

    def _loss(self, batch: Batch, step: Step) -> Loss:
        drop = withheld_in_training(self.model.config.conditioner, step.noise)
        if self.shift:
            images = batch["image"]
            padded = pad(images, (self.shift,) * 4, mode="replicate")
            corners = (step.noise.uniform(2) * (2 * self.shift + 1)).long()
            batch = {**batch, "image": window(padded, corners, images.shape[2:])}
        return self._graded(batch, drop, step)

    def _graded(self, batch: Batch, drop: Tensor | None, step: Step) -> Loss:
        """Each level's cross-entropy, in nats per token, and the accuracy of its likeliest code."""
        model = self.model
        entropies, accuracies = {}, {}
        tokens = model.codec.encode(batch)
        vectors = model.coarser_vectors(tokens)
        for n in self.numbers:
            level = model.levels[n]
            is_hidden = level.hidden(step.noise)
            logits = level(tokens[n], vectors[n:], level.conditioner.read(batch), drop, is_hidden)
            logits = logits.float().flatten(0, 2)
            weights: Tensor | float = 1.0
            if is_hidden is not None:  # each image counts alike, however much of it is hidden
                weights = (is_hidden / is_hidden.float().mean((1, 2), keepdim=True)).flatten()
            wanted = tokens[n].flatten()
            errors = cross_entropy(logits, wanted, reduction="none")
            entropies[f"cross_entropy_{n}"] = (weights * errors).mean()
            accuracies[f"accuracy_{n}"] = (weights * (argmax(logits) == wanted)).mean()
        return Loss(entropies, accuracies)

    def after_update(self, group: str, *, applied: bool) -> None:
        if applied:
            for number in self.numbers:
                self.model.levels[number].trained.fill_(True)

    def validate(self, batch: Batch, step: Step) -> Mapping[str, Tensor]:
        loss = self._graded(batch, None, step)
        return {"loss": torch.stack(list(loss.terms.values())).sum(), **loss.terms, **loss.metrics}

    def diagnose(self, rows: Sequence[Row]) -> Mapping[str, str]:
        return health.overfitting(rows, "loss", "raise model.network.dropout")

    def preview(self, batch: Batch, step: Step) -> Mapping[str, Sheet]:
        """While some levels are untrained, theirs are the tokens of real images."""
        model = self.model
        guidance = guidance_scale(model.config.conditioner, None)
        draw = partial(model.draw, pick=model.picker(None, None, None), guidance=guidance)
        missing = model.untrained()
        if not missing:
            return {"samples": model.sheet(batch, draw)}
        tokens = model.codec.encode(batch)
        request = model.levels[0].conditioner.read(batch)
        images = draw(step.noise, request, given={number: tokens[number] for number in missing})
        if not images.isfinite().all():
            raise NotFinite("The prior's output is not finite.")
        return {"samples": Sheet((images + 1) / 2)}
