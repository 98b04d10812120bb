"""`train` and `resume`."""

import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import Dataset

from impasto.core.devices import choose_device
from impasto.core.errors import LostContact, UserError
from impasto.core.notices import warn
from impasto.core.recipe import Recipe
from impasto.core.seeds import CPU, forked, reseed
from impasto.core.settings import lookup
from impasto.data.midi import kind
from impasto.data.pixels.batches import TrainingData
from impasto.data.pixels.tokens import tokenized
from impasto.engine.callbacks import Evaluation
from impasto.engine.checkpoints import Checkpoints
from impasto.engine.parallel import join, naming_lost_contact
from impasto.engine.trainer import Trainer
from impasto.evaluation.registry import in_training
from impasto.runs import finetuning, folder, tokenizers
from impasto.runs.config import (
    RunConfig,
    as_tree,
    layered,
    parse_config,
    read_recipe,
    recipe_class,
)
from impasto.runs.folder import Run
from impasto.runs.launcher import Died, launch
from impasto.runs.planning import Job, Plan, open_data, plan_new, plan_resume, with_texts
from impasto.runs.report import ReportLogger, bring_up_to_date
from impasto.runs.scores import keep_scores
from impasto.runs.sizing import with_micro_batch
from impasto.storage.outputs import PathLike, require_free

Data = PathLike | Sequence[PathLike] | Dataset[Any]

_DEATHS_AT_ONE_CHECKPOINT = 3


def train(
    recipe: str | Path | type[Recipe],
    data: Data,
    *,
    out: PathLike,
    settings: Mapping[str, Any] | None = None,
    devices: int = 1,
    trust_code: bool = False,
) -> Run:
    """Train a model into the folder `out`. The same call again resumes.

    Args:
        recipe: A recipe's name, a preset, a YAML file, or a `Recipe` class or its import path.
        data: A folder or zip file of images, several of them, or a PyTorch dataset.
        out: A new or empty folder, or that of this run.
        settings: Overrides, with dotted keys or as nested tables.
        devices: How many processes to train in. Over 1, call from `if __name__ == "__main__":`.
        trust_code: Let a `train.init` model import the classes that it names.

    Raises:
        UserError: Bad input. Nothing has been overwritten.
        Interrupted: Ctrl-C or SIGTERM, after a checkpoint.
        Diverged: Lasting NaN. The newest checkpoint is a good one.
    """
    name, below = read_recipe(recipe)
    roots, dataset = _split(data)
    if not roots and dataset is None:
        raise UserError("No data is given. Name a folder of images, or a zip file of them.")
    overrides = as_tree(settings)
    given = layered(below, overrides)
    if lookup(below, "train.micro_batch_size") and lookup(overrides, "train.batch_size"):
        given = with_micro_batch(given, overrides)
    return _start(Job(Path(out).expanduser(), name, given, roots, dataset, trust_code), devices)


def resume(
    run: PathLike,
    *,
    settings: Mapping[str, Any] | None = None,
    data: Data | None = None,
    devices: int = 1,
    trust_code: bool = False,
) -> Run:
    """Resume or extend a run from its own folder.

    `data` is needed only if the files have moved, or if the run reads a PyTorch dataset.
    The rest is as for `train`.
    """
    out = Path(run).expanduser()
    if not folder.is_run(out):
        problem = "is no run folder" if out.exists() else "does not exist"
        raise UserError(f"{out} {problem}. Name the folder that `impasto train` had as its --out.")
    return _start(Job(out, None, as_tree(settings), *_split(data), trust_code), devices)


def _split(data: Data | None) -> tuple[tuple[str, ...], Any]:
    """Absolute paths, or a dataset."""
    many: Any = [data] if isinstance(data, str | os.PathLike) else data
    if not isinstance(many, list | tuple) or not all(
        isinstance(p, str | os.PathLike) for p in many
    ):
        return (), data
    roots = tuple(str(Path(root).expanduser().resolve()) for root in many)
    for index, root in enumerate(roots):
        for other in roots[:index]:
            if Path(root).is_relative_to(other) or Path(other).is_relative_to(root):
                raise UserError(f"{other} and {root} hold the same images. Name only one of them.")
    return roots, None


def _start(job: Job, devices: int) -> Run:
    if devices < 1:
        raise UserError(f"Cannot train on {devices} devices. Give 1 or more.")
    if devices == 1:
        with naming_lost_contact():
            _execute(job)
    elif int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise UserError("torchrun has started the processes already. Leave --devices out.")
    else:
        _launch_until_done(job, devices)
    return Run(job.out)


def _launch_until_done(job: Job, devices: int) -> None:
    """Processes that die or fall silent are started again, for as long as the run gets further."""
    deaths = Counter[int]()
    while True:
        try:
            return launch(_execute, job, devices)
        except (Died, LostContact) as error:
            deaths[step := Run(job.out).step] += 1
            if deaths[step] == _DEATHS_AT_ONE_CHECKPOINT:
                raise
            warn(f"{str(error).split('. ')[0]}. All start again, from step {step}.")


def _execute(job: Job) -> None:
    """What every process does. Nothing is written to the run folder until all is checked."""
    began = time.monotonic()
    stored = folder.read_config(job.out)[1] if folder.is_run(job.out) else {}
    device = choose_device(str(lookup(layered(stored, job.given), "train.device", "auto")))
    world = join(device)
    with ExitStack() as held:

        def decide() -> Plan:
            if not folder.is_run(job.out):
                require_free(job.out, "That is no run of impasto. Choose a new --out.")
                return plan_new(job, device, world.size)
            held.enter_context(folder.locked(job.out))
            resumes = job.recipe is None or folder.has_progress(job.out)
            return plan_resume(job) if resumes else plan_new(job, device, world.size)

        def claim() -> None:
            if not stored:
                held.enter_context(folder.locked(job.out))
                require_free(job.out, "Another command has just begun there.")
            folder.write_config(job.out, config, steps)
            folder.write_data_record(job.out, plan.data_record() | {"counts": counts})
            if plan.corpus is not None:
                plan.corpus.save(job.out / kind.CORPUS)

        plan = world.on_main(decide)
        config = parse_config(plan.recipe, plan.tree)
        recipe, data, evaluation = world.each(lambda: _assemble(job, plan, config, device))
        counts = {"train": len(data.train), "held_out": len(data.validation or ())}
        trainer = Trainer(
            recipe,
            data.train,
            config.shared,
            out=job.out,
            validation=data.validation,
            evaluation=evaluation,
            trackers=[ReportLogger(job.out)],
        )
        world.on_main(lambda: folder.clear_unstarted(job.out) if stored and plan.is_new else None)
        steps = trainer.plan(spent=time.monotonic() - began)
        world.on_main(claim)
        if steps is not None and Run(job.out).step >= steps and world.is_main:
            bring_up_to_date(job.out)
        try:
            trainer.fit()
        finally:
            if world.is_main and trainer.plan() != steps:  # it has changed, to keep to its time
                folder.write_config(job.out, config, trainer.plan())


def _assemble(
    job: Job, plan: Plan, config: RunConfig, device: torch.device
) -> tuple[Recipe, TrainingData, Evaluation | None]:
    """It can take long, and longer on a machine that has yet to build its cache."""
    data, recipe = open_data(plan, config, job.dataset), _build(job, plan, config)
    pictures = data
    if plan.spec.tokenizer is not None:
        tokenizer = tokenizers.load_into(
            recipe.model,
            plan.spec.tokenizer,
            config,
            job.out,
            is_new=plan.is_new,
            trust_code=job.trust_code,
        )
        data = tokenized(data, tokenizer.to(device))
    with forked():
        reseed(CPU, config.shared.train.seed, "text")
        data, pictures = (
            with_texts(d, recipe, plan, config, job.dataset) for d in (data, pictures)
        )
    keep = partial(keep_scores, job.out)
    return recipe, data, in_training(recipe.model, pictures, config.shared.evaluation, keep, device)


def _build(job: Job, plan: Plan, config: RunConfig) -> Recipe:
    train = config.shared.train
    cls: Any = recipe_class(plan.recipe)
    with forked():
        reseed(CPU, train.seed, "weights")
        recipe: Recipe = cls(config.own, plan.spec)
    if train.init is not None and (plan.is_new or not Checkpoints(job.out).steps()):
        is_partial = getattr(config.own, "level", None) is not None
        finetuning.start_from(recipe, train.init, is_partial=is_partial, trust_code=job.trust_code)
    return recipe
