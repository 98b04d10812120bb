"""The judge that suits a model; and its part in a run."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.notices import warn
from impasto.data.pixels.batches import TrainingData
from impasto.engine.callbacks import Evaluation
from impasto.engine.checkpointer import Criterion
from impasto.evaluation.evaluator import DISTANCES, HIGHER_IS_BETTER, Evaluator, Scores
from impasto.evaluation.features import Backbone
from impasto.evaluation.generators import GeneratorEvaluator, PriorEvaluator
from impasto.models.music.evaluator import MusicEvaluator
from impasto.models.music.model import Music
from impasto.models.prior.model import Prior
from impasto.models.translation.evaluator import TokenizerEvaluator, TranslatorEvaluator
from impasto.models.translation.model import Translating
from impasto.nn.tokenizer import Tokenizer
from impasto.runs.evaluation import EvaluationSettings

_KINDS: dict[type, type[Evaluator]] = {
    Tokenizer: TokenizerEvaluator,
    Translating: TranslatorEvaluator,
    Music: MusicEvaluator,
    Prior: PriorEvaluator,
}
_NEED_FEATURES = {*DISTANCES, "class_accuracy", "caption_match"}


def evaluator_for(
    model: nn.Module, data: TrainingData, backbone: Backbone, samples: int | None, seed: int
) -> Evaluator:
    kind = next(
        (judge for cls, judge in _KINDS.items() if isinstance(model, cls)), GeneratorEvaluator
    )
    if kind is GeneratorEvaluator and not (isinstance(model, Model) and hasattr(model, "sample")):
        raise UserError(
            f"There are no scores for a {type(model).__name__}. Make it an impasto.Model with the "
            "method sample(n, *, seed)."
        )
    if data.validation is None:
        raise UserError(
            "No data is held out to evaluate on. Add a val/ folder; or train with a "
            "data.holdout above 0, on eight files or more."
        )
    judge = kind(model, data.validation, data.train or None, backbone, samples, seed)
    if isinstance(judge, TranslatorEvaluator):
        judge.is_paired = data.spec.domains is not None and data.spec.domains.paired
        judge.needs_pairs = judge.model.spec.domains.in_pairs
    return judge


def needs_features(names: Any) -> bool:
    return bool(_NEED_FEATURES & set(names))


def in_training(
    model: Any,
    data: TrainingData,
    settings: EvaluationSettings,
    keep: Callable[[int, Scores], None],
    device: torch.device,
) -> Evaluation | None:
    """Whatever would fail at the first evaluation is tried now."""
    wanted = [*settings.metrics, *([settings.best] if settings.best else [])]
    if not wanted:
        for key in settings.model_dump(exclude_defaults=True):
            raise UserError(f"evaluation.{key} needs evaluation.metrics or evaluation.best.")
        return None
    backbone = Backbone(settings.backbone, settings.side, device)
    judge = evaluator_for(model, data, backbone, settings.samples, seed=0)
    names, best, told = judge.chosen(wanted), None, set()
    if settings.best in ("all", "cells_on") or (settings.best and settings.every is None):
        raise UserError(
            f"evaluation.best={settings.best} cannot choose a model. It takes one score that is "
            "better when higher or lower, and an evaluation.every."
        )
    if settings.best:
        sign = -1 if settings.best.startswith(HIGHER_IS_BETTER) else 1
        method = f"{settings.samples} {settings.side} {settings.backbone.rpartition('/')[2]}"
        best = Criterion(f"evaluation/{settings.best}", sign, method)
    if needs_features(names):
        if len(judge.held_out) < 2:
            raise UserError("These scores need two or more held-out images. Raise data.holdout.")
        backbone(torch.zeros(2, 3, *model.spec.shape[1:], dtype=torch.uint8))
    elif settings.model_dump(include={"backbone", "side"}, exclude_defaults=True):
        raise UserError("None of these scores uses evaluation.backbone or its side. Leave it out.")

    def measure(step: int) -> Mapping[str, float]:
        if isinstance(judge, PriorEvaluator) and model.untrained() and needs_features(names):
            raise UserError("A prior with an untrained level cannot draw. Ask for bits_per_token.")
        scores = judge.measure(names)
        for text in scores.warnings:
            if text.startswith("The sample") and text not in told:
                told.add(text)
                warn(text)
        keep(step, scores)
        return scores.metrics

    return Evaluation(settings.every, measure, best)
