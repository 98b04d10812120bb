"""Carrying out `train` or `resume`: plan the run, build its recipe, and hand it to the engine."""

import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import torch

from impasto.core.devices import choose_device
from impasto.core.errors import LostContact, UserError
from impasto.core.notices import notice, warn
from impasto.core.recipe import Recipe
from impasto.core.seeds import CPU, forked, reseed
from impasto.core.settings import Tree, lookup
from impasto.data.kind import TrainingData
from impasto.data.pixels.tokens import tokenized
from impasto.engine.callbacks import Evaluation
from impasto.engine.checkpoints import Checkpoints
from impasto.engine.parallel import join, naming_lost_contact
from impasto.engine.trainer import Trainer
from impasto.engine.tuning import make_cublas_deterministic
from impasto.runs import code, finetuning, folder, stages, tokenizers
from impasto.runs.config import layered, recipe_class
from impasto.runs.evaluation import evaluation_in_training
from impasto.runs.folder import Run
from impasto.runs.job import Job
from impasto.runs.launcher import Died, launch
from impasto.runs.planning import Plan, data_request, plan_job, with_fitting_micro_batch
from impasto.runs.report import ReportLogger, bring_up_to_date
from impasto.runs.scores import keep_scores
from impasto.runs.stages import Stages
from impasto.storage.model_folder import STAGES
from impasto.storage.outputs import require_free

_DEATHS_AT_ONE_CHECKPOINT = 3
_MOST_PROCESSES = 64


def run_job(job: Job, devices: int) -> Run:
    """Train in this process, or in `devices` new ones, which start again if one of them dies."""
    require_devices(devices)
    if devices == 1:
        with naming_lost_contact():
            execute(job)
        return Run(job.out)
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise UserError("torchrun has started the processes already. Leave --devices out.")
    deaths = Counter[tuple[int, ...]]()
    while True:
        try:
            launch(execute, job, devices)
            return Run(job.out)
        except (Died, LostContact) as error:
            deaths[steps := stages.steps_taken(job.out)] += 1
            if deaths[steps] == _DEATHS_AT_ONE_CHECKPOINT:
                raise
            warn(
                f"{str(error).split('. ')[0]}. All start again, from step {steps[-1] or steps[0]}."
            )


def require_devices(count: int) -> None:
    if count < 1:
        raise UserError(f"Cannot train on {count} devices. Give 1 or more.")
    if count > _MOST_PROCESSES:
        raise UserError(
            f"Cannot train on {count:,} devices: the limit on one machine is {_MOST_PROCESSES}. "
            "Give the number of its GPUs, and use torchrun for several machines."
        )


def _stored_settings(job: Job) -> Tree:
    if folder.is_run(job.out):
        recipe, settings = folder.read_config(job.out)
        return settings | {"recipe": recipe}
    return begun.given | {"recipe": begun.recipe} if (begun := Stages.read(job.out)) else {}


def device_of(job: Job) -> torch.device:
    settings = layered(_stored_settings(job), job.given)
    if lookup(settings, "train.deterministic") is True:  # before a tokenizer or an encoder computes
        make_cublas_deterministic()
    return choose_device(str(lookup(settings, "train.device", "auto")))


def execute(job: Job, when_checked: Callable[[], None] = lambda: None) -> None:
    """Train, as one of a run's processes. The run folder is not written until all is checked."""
    began = time.monotonic()
    stored, is_ours, device = folder.is_run(job.out), folder.is_claimed(job.out), device_of(job)
    world = join(device)
    with ExitStack() as held:
        if job.recipe is None:
            held.enter_context(
                code.available(job.out, _stored_settings(job), trust_code=job.trust_code)
            )

        def make_plan() -> Plan | Stages:
            if is_ours:
                held.enter_context(folder.locked(job.out))
            return plan_job(job, device, world.size)

        def claim_folder() -> None:
            when_checked()
            if not is_ours:
                held.enter_context(folder.locked(job.out))
                require_free(job.out, "Another command has just begun there.")

        def record_stages(both: Stages) -> None:
            claim_folder()
            both.write(job.out)
            code.store(job.out, both.given | {"recipe": both.recipe}, is_new=job.recipe is not None)

        def record_run() -> None:
            claim_folder()
            counts = {"train": len(data.train), "held_out": len(data.validation or ())}
            folder.write_config(job.out, plan.config, steps)
            folder.write_data_record(job.out, plan.data_record() | {"counts": counts})
            plan.data.save(job.out)
            named = plan.config.tree() | {"recipe": plan.config.recipe}
            code.store(job.out, named, is_new=plan.is_new)
            if plan.is_new:
                folder.write_sizing_record(job.out, plan.sizing_record())
            if plan.is_new and job.part is None:  # an earlier start may have planned two stages
                (job.out / STAGES).unlink(missing_ok=True)

        planned = world.on_main(make_plan)
        if isinstance(both := planned, Stages):
            notice(f"Stage 1 of 2: the {both.first}, with {both.share:.0%} of the time.")
            with stages.named_in_errors(both):
                execute(both.first_job(job), partial(record_stages, both))
            notice(f"Stage 2 of 2: {both.recipe}.")
            began, job, is_ours = time.monotonic(), both.second_job(job), True
            planned = world.on_main(partial(plan_job, job, device, world.size))
        assert isinstance(planned, Plan)
        plan = planned
        recipe, data, evaluation = world.each(lambda: build(job, plan, device))
        fitted = partial(with_fitting_micro_batch, plan, recipe, data.train, world.size)
        plan = replace(plan, config=world.on_main(fitted))
        trainer = Trainer(
            recipe,
            data.train,
            plan.config.shared,
            out=job.out,
            validation=data.validation,
            evaluation=evaluation,
            trackers=[ReportLogger(job.out)],
        )
        world.on_main(lambda: folder.clear_unstarted(job.out) if stored and plan.is_new else None)
        head_start = stages.head_start(job.out) if job.part else 0.0
        steps = trainer.plan(spent=time.monotonic() - began, head_start=head_start)
        world.on_main(record_run)
        if steps is not None and Run(job.out).step >= steps and world.is_main:
            bring_up_to_date(job.out)
        try:
            trainer.fit()
        finally:
            if world.is_main and trainer.plan() != steps:  # it has changed, to keep to its time
                folder.write_config(job.out, plan.config, trainer.plan())


def build(
    job: Job, plan: Plan, device: torch.device
) -> tuple[Recipe, TrainingData, Evaluation | None]:
    """Open the data and build the recipe. It is slow on a machine that has no cache yet."""
    config, spec, train = plan.config, plan.data.spec, plan.config.shared.train
    data = plan.data.open(data_request(config, plan.roots, job.dataset))
    with forked():
        reseed(CPU, train.seed, "weights")
        recipe = recipe_class(config.recipe)(config.own, spec)
        if train.init is not None and (plan.is_new or not Checkpoints(job.out).steps()):
            finetuning.start_from(recipe, train.init, trust_code=job.trust_code)
        reseed(CPU, train.seed, "text")
        plan.data.start(recipe, data)
    batches = data
    if spec.tokenizer is not None and not (job.part and job.part.untrained):
        tokenizer = tokenizers.load_into(
            recipe.model,
            spec.tokenizer,
            config,
            job.out,
            is_new=plan.is_new,
            trust_code=job.trust_code,
        )
        if not recipe.needs_pixels:
            batches = tokenized(data, tokenizer.to(device))
    batches = replace(
        batches,
        train=recipe.encoded(batches.train, device, trains=True),
        validation=batches.validation and recipe.encoded(batches.validation, device, trains=False),
    )
    settings, keep = config.shared.evaluation, partial(keep_scores, job.out)
    return recipe, batches, evaluation_in_training(recipe.model, data, settings, keep, device)
