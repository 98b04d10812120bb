"""Planning a run: its settings are resolved and its data prepared, once, by the main process."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from impasto.core import catalog
from impasto.core.errors import UserError
from impasto.core.notices import notice
from impasto.core.recipe import Recipe
from impasto.core.settings import Tree, lookup
from impasto.core.specs import Budget
from impasto.core.text import TextSettings
from impasto.data.kind import DataKind, DataRequest
from impasto.data.pixels.files import announce
from impasto.data.pixels.kind import largest_side
from impasto.engine.checkpoints import Checkpoints
from impasto.engine.settings import TrainSettings
from impasto.runs import cost, finetuning, folder, hardware, sizing, tokenizers
from impasto.runs.changes import changed_config
from impasto.runs.config import RunConfig, layered, parse_config, recipe_class
from impasto.runs.hardware import Hardware
from impasto.storage.outputs import require_free


@dataclass(frozen=True)
class Job:
    """A `train` or `resume` call, in a form that other processes can be handed."""

    out: Path
    recipe: str | None
    """None for `resume`."""
    given: Tree
    roots: tuple[str, ...]
    dataset: Any
    trust_code: bool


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
    text = text if isinstance(text, TextSettings) else None
    return DataRequest(roots, config.shared.data, dataset, condition, text)


def plan_job(job: Job, device: torch.device, processes: int) -> Plan:
    """Resume the run in `job.out` if it has begun, and otherwise plan a new one."""
    if not folder.is_run(job.out):
        require_free(job.out, "That is no run of impasto. Choose a new --out.")
    elif job.recipe is None or folder.has_progress(job.out):
        return plan_resume(job)
    return plan_new(job, device, processes)


def plan_new(job: Job, device: torch.device, processes: int) -> Plan:
    """Check the settings, prepare the data, and then size the run for that data."""
    assert job.recipe is not None
    cls, given, start = recipe_class(job.recipe), job.given, None
    if isinstance(init := lookup(given, "train.init"), str):
        start = finetuning.load_start(init, job.recipe, trust_code=job.trust_code)
        given = layered(start.settings(), given)
    tokenizer = tokenizers.for_new_run(job.recipe, given, trust_code=job.trust_code)
    if tokenizer is not None:
        given = layered(given, tokenizers.data_settings(tokenizer, given))
    checked = sizing.preliminary(job.recipe, given)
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
    budget_for = partial(sizing.budget_of, train, device, processes=processes, hardware=measured)
    request = data_request(checked, job.roots, job.dataset)
    request = replace(request, budget=budget_for, init=start.model.spec if start else None)
    request = replace(request, largest_side=partial(cls.largest_side, given=given))
    data = checked.kind.prepare(request)
    announce(data.skipped, data.notes)

    def side_for(length: TrainSettings) -> int:
        budget = sizing.budget_of(
            length, device, data.items, processes=processes, hardware=measured
        )
        return largest_side(budget, request)

    if data.is_held_back() and lookup(given, "data.size", "auto") == "auto":
        announce((), sizing.next_size(train, data.spec, side_for))
    data.spec = data.spec.model_copy(update={"tokenizer": tokenizer, **_kind_name(data)})

    given = layered(start.settings(data.spec) if start else {}, job.given, data.chosen)
    if tokenizer is not None:
        given = layered(given, tokenizers.data_settings(tokenizer, given))
    budget = budget_for(data.items)
    announce((), cls.advice(data.spec, budget, given))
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
    config, changes = changed_config(parse_config(recipe, tree), job.given)
    stored = folder.read_stored_data(job.out)
    names = tree.get("tokenizer"), getattr(config.own, "tokenizer", None)
    tokenizers.check_on_resume(stored.spec.tokenizer, *names, job.trust_code)
    roots = job.roots or stored.roots
    data = config.kind.reopen(data_request(config, roots, job.dataset), stored)
    if changes:
        notice("Changed settings: " + "; ".join(changes) + ".")
    return Plan(config, data, roots, is_new=False)
