"""Planning a run: its settings are resolved and its data prepared, once, by the main process."""

import copy
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch

from impasto.core import catalog
from impasto.core.errors import UserError, listed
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
from impasto.runs import code, cost, finetuning, folder, hardware, sizing, stages, tokenizers
from impasto.runs.changes import changed_config
from impasto.runs.config import RunConfig, layered, parse_config, recipe_class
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
    if job.part is None and (begun := stages.under_way(job)):
        sizing.preliminary(begun.recipe, begun.given)
        return begun
    if folder.is_run(job.out) and (job.recipe is None or folder.has_progress(job.out)):
        return plan_resume(job)
    if not folder.is_claimed(job.out):
        require_free(job.out, "That is no run of impasto. Choose a new --out.")
    return plan_new(job, device, processes)


def plan_new(job: Job, device: torch.device, processes: int) -> Plan | Stages:
    """Check the settings, prepare the data, and then size the run for that data."""
    assert job.recipe is not None
    job = replace(job, given=finetuning.with_teacher(job.recipe, _in_use(job.recipe, job.given)))
    assert job.recipe is not None
    cls, given, start, part = recipe_class(job.recipe), job.given, None, job.part
    if isinstance(init := lookup(given, "train.init"), str):
        start = finetuning.load_start(init, job.recipe, trust_code=job.trust_code)
        given = layered(start.settings(), given)
    tokenizer = part and part.untrained
    tokenizer = tokenizer or tokenizers.for_new_run(job.recipe, given, trust_code=job.trust_code)

    def read_alike(given: Tree) -> Tree:
        """Stages read alike as they are."""
        if tokenizer is None or part is not None:
            return given
        return layered(given, tokenizers.data_settings(tokenizer, given))

    checked = sizing.preliminary(job.recipe, given := read_alike(given))
    pinned = cls.pinned(given)
    if tokenizer is None and isinstance(named := getattr(checked.own, "tokenizer", None), str):
        # The recipe's own defaults have named one.
        return plan_new(replace(job, given=job.given | {"tokenizer": named}), device, processes)
    if tokenizer is None and cls.needs_tokenizer:
        raise UserError(
            f"{job.recipe} is built on a tokenizer. Train one (impasto train vqvae DATA "
            "--out runs/tokenizer), then add tokenizer=runs/tokenizer to this command."
        )

    train = checked.shared.train
    measured = None if train.minutes is None else hardware.measure(device, train)
    budget_of = partial(sizing.budget_of, device=device, processes=processes, hardware=measured)
    request = replace(
        data_request(checked, job.roots, job.dataset),
        budget=lambda items: budget_of(train, items=items),
        init=start.model.spec if start else None,
        frozen=tokenizer.data
        if tokenizer
        else start.model.spec
        if cls.learns_from and start
        else None,
        largest_side=(lambda _: part.side) if part else partial(cls.largest_side, given=given),
    )
    data = checked.kind.prepare(request)
    data.spec = data.spec.model_copy(update={"tokenizer": tokenizer, **_kind_name(data)})

    def side_for(length: TrainSettings) -> int:
        return largest_side(budget_of(length, items=data.items), request)

    budget = budget_of(train, items=data.items)
    if part is None:  # or all this has been said
        is_limited = data.is_held_back() and lookup(given, "data.size", "auto") == "auto"
        larger = sizing.next_size(train, data.spec, side_for) if is_limited else []
        announce(data.skipped, [*data.notes, *larger, *cls.advice(data.spec, budget, given)])
        if (first := cls.first_stage(data.spec, budget, given)) and tokenizer is None:
            return Stages(
                recipe=job.recipe,
                given=job.given,
                roots=job.roots,
                first=first.recipe,
                share=first.share,
                steps=sizing.steps_for(budget.flops * first.share / (1 - first.share), device),
                side=side_for(train),
            )
    else:
        budget = replace(budget, flops=budget.flops * part.share)

    inherited = start.settings(data.spec) if start else {}
    given = read_alike(layered(inherited, job.given, data.chosen, pinned))
    gpus = processes if measured and measured.kind != "cpu" else 1
    config = sizing.complete(job.recipe, given, data.spec, budget, device, gpus)
    fits = budget.memory is not None and lookup(given, "train.micro_batch_size") is None
    return Plan(config, data, job.roots, True, budget, measured, fits)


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


def _in_use(recipe: str, given: Tree, stored: Tree | None = None) -> Tree:
    """The user's settings, without those that the recipe has no use for beside the others."""
    unused = [key for key in recipe_class(recipe).unused(given, stored) if lookup(given, key)]
    given = copy.deepcopy(given) if unused else given
    for key in unused:
        section, _, last = key.rpartition(".")
        del (lookup(given, section) if section else given)[last]
    if unused:
        notice(f"Left out, as this run has no use for {listed(unused)}.")
    return given


def _kind_name(data: DataKind) -> Tree:
    """A kind from outside this package signs its spec, which would otherwise pass for images."""
    name = catalog.name_of("data", type(data)).rpartition(":")[2]
    is_signed = data.spec.kind == name
    return {} if is_signed else {"details": {"kind": name, **data.spec.details}}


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
    given = _in_use(recipe, job.given, tree)
    given = layered(given, recipe_class(recipe).pinned(layered(tree, given)))
    config, changes = changed_config(parse_config(recipe, tree), given)
    code.require_unchanged(job.out, {"recipe": recipe, **config.tree()})
    stored = folder.read_stored_data(job.out)
    names = tree.get("tokenizer"), getattr(config.own, "tokenizer", None)
    tokenizers.check_on_resume(stored.spec.tokenizer, *names, job.trust_code)
    roots = job.roots or stored.roots
    data = config.kind.reopen(data_request(config, roots, job.dataset), stored)
    if changes:
        notice("Changed settings: " + "; ".join(changes) + ".")
    return Plan(config, data, roots, is_new=False)
