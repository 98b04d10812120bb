"""Planning a run: its settings are resolved and its data prepared, once, by the main process."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch

from impasto.core import catalog
from impasto.core.errors import UserError
from impasto.core.notices import notice
from impasto.core.recipe import Recipe
from impasto.core.settings import Tree, lookup
from impasto.core.specs import Budget
from impasto.core.text import CaptionSettings, TextSettings
from impasto.data.kind import DataKind, DataRequest
from impasto.data.pixels.files import announce
from impasto.data.pixels.kind import largest_side
from impasto.engine.checkpoints import Checkpoints
from impasto.engine.settings import TrainSettings
from impasto.runs import (
    code,
    cost,
    finetuning,
    folder,
    hardware,
    record,
    sizing,
    stages,
    tokenizers,
    trust,
)
from impasto.runs.changes import Change, changed_config
from impasto.runs.config import RunConfig, layered, parse_config, recipe_class
from impasto.runs.finetuning import Start
from impasto.runs.hardware import Hardware
from impasto.runs.job import Job
from impasto.runs.stages import Stages
from impasto.storage.outputs import require_free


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
    fits_memory: bool = False
    """Whether the micro-batch is still to be chosen, by `with_fitting_micro_batch`."""
    changes: tuple[Change, ...] = ()
    """How a resume departs from the stored settings."""
    replaces_a_start: bool = False
    """Whether the folder holds an earlier start, which saved nothing beyond step 0."""

    def sizing_record(self) -> Tree | None:
        """What a timed run's sizes followed from. The sizes themselves are in its settings."""
        if self.measured is None or self.budget is None:
            return None
        return {"device": asdict(self.measured), "budget": asdict(self.budget)}

    def data_record(self) -> Tree:
        spec, items = self.data.spec.model_dump(mode="json"), self.data.items
        return self.data.record() | {"spec": spec, "items": items, "roots": self.roots}


def data_request(config: RunConfig, roots: tuple[str, ...], dataset: Any) -> DataRequest:
    condition = getattr(config.own, "condition", recipe_class(config.recipe).condition)
    text = getattr(config.own, "text", None)
    column = text.column if isinstance(text, CaptionSettings) else None
    text = text if isinstance(text, TextSettings) else None
    return DataRequest(roots, config.shared.data, dataset, condition, text, column=column)


def plan_job(job: Job, device: torch.device, processes: int) -> Plan | Stages:
    """Resume the run in `job.out` if it has begun, and otherwise plan a new one.

    Gives `Stages` if a tokenizer has to be trained first. Each stage is then a job of its own.
    """
    if begun := stages.under_way(job):
        _require_trust(job)
        sizing.preliminary(begun.recipe, begun.given)
        return begun
    if _resumes(job):
        return plan_resume(job)
    survey = _survey(job, device, processes)
    recipe, data = recipe_class(survey.recipe), survey.data
    first = (
        None
        if data.spec.tokenizer
        else recipe.first_stage(data.spec, survey.budget, survey.settings)
    )
    advice = recipe.advice(data.spec, survey.budget, survey.settings)
    announce(data.skipped, [*data.notes, *_size_note(survey), *advice])
    if first is None:
        return _sized(job, survey, device, processes)
    flops = survey.budget.flops * first.share / (1 - first.share)
    return Stages(
        recipe=survey.recipe,
        given=job.given,
        roots=job.roots,
        first=first.recipe,
        share=first.share,
        steps=sizing.steps_for(flops, device),
        side=survey.side_for(survey.train),
    )


def plan_stage(job: Job, device: torch.device, processes: int) -> Plan:
    """Resume or plan one stage of a run in two stages."""
    if _resumes(job):
        return plan_resume(job)
    return _sized(job, _survey(job, device, processes), device, processes)


def _resumes(job: Job) -> bool:
    return folder.is_run(job.out) and (job.recipe is None or folder.has_progress(job.out))


@dataclass(frozen=True)
class _Survey:
    """What is known of a new run once its data is read, and before anything is sized."""

    recipe: str
    overrides: Tree
    """The user's own settings."""
    settings: Tree
    """The overrides, with what follows from the models that the run builds on."""
    start: Start | None
    data: DataKind
    train: TrainSettings
    measured: Hardware | None
    budget: Budget
    side_for: Callable[[TrainSettings], int]
    """The side that a run of another length would bring larger pictures down to."""


def _survey(job: Job, device: torch.device, processes: int) -> _Survey:
    """Check a new run's settings, open the models that it builds on, and read its data."""
    assert job.recipe is not None
    if not folder.is_claimed(job.out):
        require_free(job.out, "That is no run of impasto. Choose a new --out.")
    recipe = recipe_class(job.recipe)
    overrides = finetuning.with_teacher(job.recipe, job.given)
    start = finetuning.load_start(job.recipe, overrides, trust_code=job.trust_code)
    settings = layered(start.settings(), overrides) if start else overrides
    checked = sizing.preliminary(job.recipe, settings)

    tokenizer = job.part.untrained if job.part else None
    tokenizer = tokenizer or tokenizers.for_new_run(checked, trust_code=job.trust_code)
    if tokenizer and job.part is None:  # the two stages of one run read alike as they are
        overrides = layered(overrides, tokenizers.data_settings(tokenizer, settings))
        settings = layered(settings, overrides)
        checked = sizing.preliminary(job.recipe, settings)
    overrides = layered(overrides, recipe.pinned(settings))

    train = checked.shared.train
    measured = None if train.minutes is None else hardware.measure(device, train)
    budget_of = partial(sizing.budget_of, device=device, processes=processes, hardware=measured)
    frozen = tokenizer.data if tokenizer else None
    if frozen is None and start and recipe.learns_from:
        frozen = start.model.spec
    request = replace(
        data_request(checked, job.roots, job.dataset),
        budget=lambda items: budget_of(train, items=items),
        init=start.model.spec if start else None,
        frozen=frozen,
        largest_side=lambda budget: (
            job.part.side if job.part else recipe.largest_side(budget, settings)
        ),
    )
    data = checked.kind.prepare(request)
    data.spec = data.spec.model_copy(update={"tokenizer": tokenizer, **_kind_name(data)})

    def side_for(length: TrainSettings) -> int:
        return largest_side(budget_of(length, items=data.items), request)

    budget = budget_of(train, items=data.items)
    if job.part:
        budget = replace(budget, flops=budget.flops * job.part.share)
    return _Survey(job.recipe, overrides, settings, start, data, train, measured, budget, side_for)


def _size_note(survey: _Survey) -> list[str]:
    """Say so if the budget, and not the user or the files, has set the size of the pictures."""
    if not survey.data.is_held_back() or lookup(survey.settings, "data.size", "auto") != "auto":
        return []
    return sizing.next_size(survey.train, survey.data.spec, survey.side_for)


def _sized(job: Job, survey: _Survey, device: torch.device, processes: int) -> Plan:
    """Lay the user's settings over the defaults that suit the surveyed data and budget."""
    data, budget, measured = survey.data, survey.budget, survey.measured
    inherited = survey.start.settings(data.spec) if survey.start else {}
    settings = layered(inherited, survey.overrides, data.chosen)
    gpus = processes if measured and measured.kind != "cpu" else 1
    return Plan(
        sizing.complete(survey.recipe, settings, data.spec, budget, device, gpus),
        data,
        job.roots,
        is_new=True,
        budget=budget,
        measured=measured,
        fits_memory=budget.memory is not None
        and lookup(settings, "train.micro_batch_size") is None,
        replaces_a_start=folder.is_run(job.out),
    )


def with_fitting_micro_batch(plan: Plan, recipe: Recipe, data: Any, processes: int) -> RunConfig:
    """The final settings of a timed run, once there are networks and examples to count with."""
    budget, train = plan.budget, plan.config.shared.train
    if not (plan.fits_memory and budget and budget.memory):
        return plan.config
    example, micro = cost.example_of(data), train.micro_batch_size or train.batch_size
    if budget.device == "cpu" and cost.is_slight(example, micro, budget.memory):
        return plan.config
    try:
        counted = cost.count(recipe, example, recompute=train.recompute)
    except cost.Uncountable as error:
        notice(f"The micro-batch stays {micro}, as {error}")
        return plan.config
    return sizing.fitted_to_memory(plan.config, counted, budget, processes)


def _kind_name(data: DataKind) -> Tree:
    """A kind from outside this package signs its spec, which would otherwise pass for images."""
    name = catalog.name_of("data", type(data)).rpartition(":")[2]
    is_signed = data.spec.kind == name
    return {} if is_signed else {"details": {"kind": name, **data.spec.details}}


def _require_trust(job: Job) -> None:
    if not job.trust_code:
        trust.require_trusted_run(
            job.out, record.settings_in(job.out), named=(job.recipe, job.given)
        )


def plan_resume(job: Job) -> Plan:
    """Apply any changed settings to the stored ones, and get back the run's own data."""
    recipe, tree = folder.read_config(job.out)
    if job.recipe not in (None, recipe):
        raise UserError(f"{job.out} holds a run of {recipe}, not {job.recipe}. Choose a new --out.")
    if not Checkpoints(job.out).steps() and folder.has_progress(job.out):
        raise UserError(
            f"{job.out} has no checkpoints left, so it cannot resume. To train its model further, "
            f"start a new run with train.init={job.out}."
        )
    _require_trust(job)
    given = layered(job.given, recipe_class(recipe).pinned(layered(tree, job.given)))
    config, changes = changed_config(parse_config(recipe, tree), given)
    code.require_unchanged(job.out, {"recipe": recipe, **config.tree()})
    stored = folder.read_stored_data(job.out)
    names = tree.get("tokenizer"), getattr(config.own, "tokenizer", None)
    tokenizers.check_on_resume(stored.spec.tokenizer, *names, job.trust_code)
    roots = job.roots or stored.roots
    data = config.kind.reopen(data_request(config, roots, job.dataset), stored)
    return Plan(config, data, roots, is_new=False, changes=tuple(changes))
