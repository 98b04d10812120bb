"""Evaluation during a run."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from impasto.core.errors import UserError
from impasto.core.notices import warn
from impasto.data.kind import TrainingData
from impasto.engine.callbacks import Evaluation
from impasto.engine.checkpointer import Criterion
from impasto.evaluation.evaluator import evaluator_class
from impasto.evaluation.features import Backbone
from impasto.evaluation.inception import STANDARD, Inception
from impasto.evaluation.scores import Scores
from impasto.evaluation.settings import EvaluationSettings


def evaluation_in_training(
    model: Any,
    data: TrainingData,
    settings: EvaluationSettings,
    keep: Callable[[int, Scores], None],
    device: torch.device,
) -> Evaluation | None:
    """Set up the scores that a run logs. Whatever would fail at the first of them is tried now."""
    wanted = [*settings.metrics, *([settings.best] if settings.best else [])]
    if not wanted:
        if idle := list(settings.model_dump(exclude_defaults=True)):
            raise UserError(f"evaluation.{idle[0]} needs evaluation.metrics or evaluation.best.")
        return None
    backbone = Backbone(settings.backbone, settings.side, device)
    inception = Inception(settings.inception, device)
    evaluator = evaluator_class(model)(
        model, data, backbone, settings.samples, in_training=True, inception=inception
    )
    names = evaluator.chosen(wanted)
    if settings.best in ("all", *evaluator.neither_is_better) or (
        settings.best and settings.every is None
    ):
        raise UserError(
            f"evaluation.best={settings.best} cannot choose a model. It takes one score that is "
            "better when higher or lower, and an evaluation.every."
        )
    best = None
    if settings.best:
        sign = -1 if settings.best.startswith(evaluator.higher_is_better) else 1
        method = f"{settings.samples} {settings.side} {settings.backbone.rpartition('/')[2]}"
        best = Criterion(f"evaluation/{settings.best}", sign, method)
    if set(names) & set(STANDARD):
        inception([torch.zeros(2, 3, 8, 8, dtype=torch.uint8)])
    elif settings.inception:
        raise UserError("None of these scores uses evaluation.inception. Leave it out.")
    if evaluator.uses_backbone(names):
        if len(evaluator.held_out) < 2:
            raise UserError("These scores need two or more held-out images. Raise data.holdout.")
        backbone(torch.zeros(2, 3, *model.spec.shape[1:], dtype=torch.uint8))
    elif settings.model_dump(include={"backbone", "side"}, exclude_defaults=True):
        raise UserError("None of these scores uses evaluation.backbone or its side. Leave it out.")

    warned: set[str] = set()

    def measure(step: int) -> Mapping[str, float]:
        scores = evaluator.measure(names)
        for text in scores.small_sample_warnings:
            if text not in warned:
                warned.add(text)
                warn(text)
        keep(step, scores)
        return scores.metrics

    return Evaluation(settings.every, measure, best)
