"""The plan of a new run: from its survey to its complete settings, or to two stages."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from impasto.core.notices import notice
from impasto.core.recipe import Recipe
from impasto.core.settings import Tree, lookup
from impasto.core.specs import Budget
from impasto.data.kind import DataKind
from impasto.data.pixels.files import announce
from impasto.planning import cost
from impasto.planning.batches import fitted_to_memory
from impasto.planning.budget import next_size, steps_for
from impasto.planning.changes import Change
from impasto.planning.completion import complete
from impasto.planning.config import RunConfig, layered, recipe_class
from impasto.planning.hardware import Hardware, memory_of_gpu
from impasto.planning.job import Job
from impasto.planning.stages import Stages
from impasto.planning.survey import Survey, survey_of


@dataclass(frozen=True)
class Plan:
    """The resolved settings and prepared data of a run. Rank 0 sends it to the other processes."""

    config: RunConfig
    data: DataKind
    roots: tuple[str, ...]
    is_new: bool
    budget: Budget | None = None
    """What a new run was sized for."""
    measured: Hardware | None = None
    """The device, if the run is new and has a length in minutes."""
    memory_to_fill: int | None = None
    """A process's bytes, if the micro-batch is yet to be chosen by `with_fitting_micro_batch`."""
    changes: tuple[Change, ...] = ()
    """How a resume departs from the stored settings."""

    def sizing_record(self) -> Tree | None:
        """What a timed run's sizes followed from. The sizes themselves are in its settings."""
        if self.measured is None or self.budget is None:
            return None
        return {"device": asdict(self.measured), "budget": asdict(self.budget)}

    def fitted(self, counted: cost.Cost, processes: int) -> RunConfig:
        """The settings with the micro-batch that fills the memory, if that is still open."""
        if self.memory_to_fill is None or self.budget is None:
            return self.config
        room = replace(self.budget, memory=self.memory_to_fill)
        return fitted_to_memory(self.config, counted, room, processes)

    def data_record(self) -> Tree:
        spec, items = self.data.spec.model_dump(mode="json"), self.data.items
        return self.data.record() | {"spec": spec, "items": items, "roots": self.roots}


def plan_new(job: Job, device: torch.device, processes: int) -> Plan | Stages:
    """Survey a new run, tell the user what was found, and size it.

    Gives `Stages` if a tokenizer has to be trained first. Each stage is then a job of its own.
    """
    survey = survey_of(job, device, processes)
    recipe, data = recipe_class(survey.recipe), survey.data
    first = None
    if data.spec.tokenizer is None:
        first = recipe.first_stage(data.spec, survey.budget, survey.settings)
    advice = recipe.advice(data.spec, survey.budget, survey.settings)
    announce(data.skipped, [*data.notes, *_size_note(survey), *advice])
    if first is None:
        return _sized(job, survey, device, processes)
    flops = survey.budget.flops * first.share / (1 - first.share)
    return Stages(
        recipe=survey.recipe,
        overrides=job.overrides,
        roots=job.roots,
        first=first.recipe,
        share=first.share,
        steps=steps_for(flops, device),
        side=survey.side_for(survey.train),
    )


def plan_new_stage(job: Job, device: torch.device, processes: int) -> Plan:
    """Survey and size one stage of a run in two stages."""
    return _sized(job, survey_of(job, device, processes), device, processes)


def _size_note(survey: Survey) -> list[str]:
    """Say so if the budget, and not the user or the files, has set the size of the pictures."""
    if not survey.data.is_held_back() or lookup(survey.settings, "data.size", "auto") != "auto":
        return []
    return next_size(survey.train, survey.data.spec, survey.side_for)


def _sized(job: Job, survey: Survey, device: torch.device, processes: int) -> Plan:
    """Lay the user's settings over the defaults that suit the surveyed data and budget."""
    data, budget, measured = survey.data, survey.budget, survey.measured
    inherited = survey.start.grown(data.spec, budget) if survey.start else {}
    settings = layered(inherited, survey.overrides, data.chosen)
    gpus = processes if measured and measured.kind != "cpu" else 1
    has_micro_batch = lookup(settings, "train.micro_batch_size") is not None
    # Only a timed run's sizes may depend on the device. The micro-batch changes no result.
    memory = budget.memory or memory_of_gpu(device)
    return Plan(
        complete(survey.recipe, settings, data.spec, budget, device, gpus),
        data,
        job.roots,
        is_new=True,
        budget=budget,
        measured=measured,
        memory_to_fill=None if has_micro_batch else memory,
    )


def with_fitting_micro_batch(plan: Plan, recipe: Recipe, data: Any, processes: int) -> RunConfig:
    """The final settings of a new run, once there are networks and examples to count with."""
    budget, train = plan.budget, plan.config.shared.train
    if not (plan.memory_to_fill and budget):
        return plan.config
    example, micro = cost.example_of(data), train.micro_batch_size or train.batch_size
    if budget.device == "cpu" and cost.is_slight(example, micro, plan.memory_to_fill):
        return plan.config
    try:
        counted = cost.count(recipe, example, recompute=train.recompute)
    except cost.Uncountable as error:
        notice(f"The micro-batch stays {micro}, as {error}")
        return plan.config
    return plan.fitted(counted, processes)
