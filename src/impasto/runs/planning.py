"""Planning a run: its settings are resolved and its data prepared, once, by the main process."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from impasto.core import catalog
from impasto.core.errors import UserError
from impasto.core.notices import notice
from impasto.core.settings import Tree, lookup
from impasto.core.text import TextSettings
from impasto.data.kind import DataKind, DataRequest
from impasto.data.pixels.files import announce
from impasto.engine.checkpoints import Checkpoints
from impasto.runs import finetuning, folder, sizing, tokenizers
from impasto.runs.changes import changed_config
from impasto.runs.config import RunConfig, layered, parse_config, recipe_class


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

    def data_record(self) -> Tree:
        spec, items = self.data.spec.model_dump(mode="json"), self.data.items
        return self.data.record() | {"spec": spec, "items": items, "roots": self.roots}


def data_request(config: RunConfig, roots: tuple[str, ...], dataset: Any) -> DataRequest:
    condition = getattr(config.own, "condition", recipe_class(config.recipe).condition)
    text = getattr(config.own, "text", None)
    text = text if isinstance(text, TextSettings) else None
    return DataRequest(roots, config.shared.data, dataset, condition, text)


def plan_new(job: Job, device: torch.device, processes: int) -> Plan:
    """Check the settings, prepare the data, and then size the run for that data."""
    assert job.recipe is not None
    given, start = job.given, None
    if isinstance(init := lookup(given, "train.init"), str):
        start = finetuning.load_start(init, job.recipe, trust_code=job.trust_code)
        given = layered(start.settings(), given)
    tokenizer = tokenizers.for_new_run(job.recipe, given, trust_code=job.trust_code)
    if tokenizer is not None:
        given = layered(given, tokenizers.data_settings(tokenizer, given))
    checked = sizing.preliminary(job.recipe, given)
    if tokenizer is None and recipe_class(job.recipe).needs_tokenizer:
        raise UserError(
            f"{job.recipe} is built on a tokenizer. Train one (impasto train vqvae DATA "
            "--out runs/tokenizer), then add tokenizer=runs/tokenizer to this command."
        )

    budget = partial(sizing.budget_of, checked.shared.train, device, processes=processes)
    request = data_request(checked, job.roots, job.dataset)
    request = replace(request, budget=budget, init=start.model.spec if start else None)
    data = checked.kind.prepare(request)
    announce(data.skipped, data.notes)
    data.spec = data.spec.model_copy(update={"tokenizer": tokenizer, **_kind_name(data)})

    given = layered(start.settings(data.spec) if start else {}, job.given, data.chosen)
    if tokenizer is not None:
        given = layered(given, tokenizers.data_settings(tokenizer, given))
    config = sizing.complete(job.recipe, given, data.spec, budget(data.items), device)
    return Plan(config, data, job.roots, is_new=True)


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
