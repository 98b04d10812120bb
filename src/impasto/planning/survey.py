"""The survey: all that is known of a new run once its data is read, before anything is sized."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from impasto.core import catalog
from impasto.core.settings import Tree
from impasto.core.specs import Budget, DataSpec, TokenizerSpec
from impasto.core.text import CaptionSettings, TextSettings
from impasto.data.kind import DataKind, DataRequest
from impasto.data.pixels.kind import largest_side
from impasto.engine.settings import TrainSettings
from impasto.planning import finetuning, hardware, tokenizers
from impasto.planning.budget import budget_of
from impasto.planning.completion import preliminary
from impasto.planning.config import RunConfig, layered, recipe_class
from impasto.planning.finetuning import Start
from impasto.planning.hardware import Hardware
from impasto.planning.job import Job


@dataclass(frozen=True)
class Survey:
    """The facts from which a recipe chooses its method and its sizes."""

    recipe: str
    overrides: Tree
    """The user's own settings."""
    settings: Tree
    """The overrides, with what follows from the models that the run builds on."""
    start: Start | None
    """The model of `train.init`."""
    data: DataKind
    train: TrainSettings
    measured: Hardware | None
    """The device, if the run has a length in minutes."""
    budget: Budget
    side_for: Callable[[TrainSettings], int]
    """The side that a run of another length would bring larger pictures down to."""


def survey_of(job: Job, device: torch.device, processes: int) -> Survey:
    """Check a new run's settings, open the models that it builds on, and read its data."""
    assert job.recipe is not None
    recipe = recipe_class(job.recipe)
    overrides = finetuning.with_teacher(job.recipe, job.overrides)
    start = finetuning.load_start(job.recipe, overrides, trust_code=job.trust_code)
    settings = layered(start.settings(), overrides) if start else overrides
    checked = preliminary(job.recipe, settings)

    tokenizer = _tokenizer_of(job, checked)
    if tokenizer and job.stage is None:  # the two stages of one run read alike as they are
        overrides = layered(overrides, tokenizers.data_settings(tokenizer, settings))
        settings = layered(settings, overrides)
        checked = preliminary(job.recipe, settings)
    overrides = layered(overrides, recipe.pinned(settings))

    train = checked.shared.train
    measured = None if train.minutes is None else hardware.measure(device, train)
    budget_for = partial(budget_of, device=device, processes=processes, hardware=measured)

    def side_limit(budget: Budget) -> int | None:
        side = job.stage.side if job.stage else recipe.largest_side(budget, settings)
        return max(side, math.ceil(start.model.spec.side)) if side and start else side

    frozen = tokenizer.data if tokenizer else None
    if frozen is None and start and recipe.learns_from:
        frozen = start.model.spec
    request = replace(
        data_request(checked, job.roots, job.dataset),
        budget=lambda items: budget_for(train, items=items),
        init=start.model.spec if start else None,
        frozen=frozen,
        largest_side=side_limit,
    )
    data = checked.kind.prepare(request)
    data.spec = _with_kind_name(data).model_copy(update={"tokenizer": tokenizer})

    def side_for(length: TrainSettings) -> int:
        return largest_side(budget_for(length, items=data.items), request)

    budget = budget_for(train, items=data.items)
    if job.stage:
        budget = replace(budget, flops=budget.flops * job.stage.share)
    return Survey(job.recipe, overrides, settings, start, data, train, measured, budget, side_for)


def data_request(config: RunConfig, roots: tuple[str, ...], dataset: Any) -> DataRequest:
    """Collect the settings that say how a run's data is read."""
    condition = getattr(config.of_recipe, "condition", recipe_class(config.recipe).condition)
    request = DataRequest(roots, config.shared.data, dataset, condition)
    text = getattr(config.of_recipe, "text", None)
    if isinstance(text, CaptionSettings):
        request = replace(request, column=text.column)
    if isinstance(text, TextSettings):
        request = replace(request, text=text)
    return request


def _tokenizer_of(job: Job, checked: RunConfig) -> TokenizerSpec | None:
    if job.stage and job.stage.untrained:
        return job.stage.untrained
    return tokenizers.for_new_run(checked, trust_code=job.trust_code)


def _with_kind_name(data: DataKind) -> DataSpec:
    """The data's spec, naming its kind. A plugin's kind may have left the default name there."""
    name = catalog.name_of("data", type(data)).rpartition(":")[2]
    if data.spec.kind == name:
        return data.spec
    return data.spec.model_copy(update={"details": {"kind": name, **data.spec.details}})
