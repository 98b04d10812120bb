"""Carrying out `train` or `resume`: plan the run, build its recipe, and hand it to the engine."""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from impasto.core.devices import choose_device
from impasto.core.errors import LostContact, UserError
from impasto.core.notices import notice, warn
from impasto.core.settings import lookup
from impasto.data.kind import TrainingData
from impasto.engine.checkpoints import Checkpoints
from impasto.engine.distributed.launcher import Died, launch
from impasto.engine.distributed.parallel import World, join, naming_lost_contact
from impasto.engine.failure_file import record_failure
from impasto.engine.stopwatch import Stopwatch
from impasto.engine.trainer import Trainer
from impasto.engine.tuning import make_cublas_deterministic
from impasto.planning import stages
from impasto.planning.config import layered
from impasto.planning.job import Job
from impasto.planning.plan import Plan, with_fitting_micro_batch
from impasto.planning.stages import Stages
from impasto.reports.report import ReportLogger, bring_up_to_date, write_report
from impasto.runs import code, folder, record
from impasto.storage import trust
from impasto.storage.model_folder import STAGES
from impasto.training.building import build
from impasto.training.resuming import plan_job, plan_stage, stored_settings
from impasto.training.run import Run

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
            deaths[steps := _steps_taken(job.out)] += 1
            if deaths[steps] == _DEATHS_AT_ONE_CHECKPOINT:
                if folder.is_run(job.out):
                    record_failure(job.out, error)
                    write_report(job.out, is_training=False)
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


def device_of(job: Job) -> torch.device:
    settings = layered(stored_settings(job), job.overrides)
    if lookup(settings, "train.deterministic") is True:  # before a tokenizer or an encoder computes
        make_cublas_deterministic()
    return choose_device(str(lookup(settings, "train.device", "auto")))


def execute(job: Job) -> None:
    """Train, as one of a run's processes. The run folder is not written until all is checked."""
    with ExitStack() as held:
        stopwatch, device = held.enter_context(Stopwatch()), device_of(job)
        world = join(device)
        if job.recipe is None:
            stored = stored_settings(job)
            held.enter_context(code.available(job.out, stored, trust_code=job.trust_code))
        claim = held.enter_context(folder.Claim(job.out))
        world.on_main(claim.take_if_ours)
        plan = world.on_main(partial(plan_job, job, device, world.size))
        if isinstance(plan, Stages):
            _train_first_stage(job, plan, claim, device, world)
            notice(f"Stage 2 of 2: {plan.recipe}.")
            stopwatch, job = held.enter_context(Stopwatch()), plan.second_job(job)
            plan = world.on_main(partial(plan_stage, job, device, world.size))
        _train(job, plan, claim.take, device, world, stopwatch)


def _train_first_stage(
    job: Job, both: Stages, claim: folder.Claim, device: torch.device, world: World
) -> None:
    first = both.first_job(job)
    with (
        Stopwatch() as stopwatch,
        folder.Claim(first.out) as first_claim,
        stages.named_in_advice(both, job.out),
    ):

        def claim_both() -> None:
            claim.take()
            both.write(job.out)
            code.store(
                job.out, both.overrides | {"recipe": both.recipe}, is_new=job.recipe is not None
            )
            trust.sign(job.out, record.settings_in(job.out))
            first_claim.take()

        notice(f"Stage 1 of 2: the {both.first}, with {both.share:.0%} of the time.")
        world.on_main(first_claim.take_if_ours)
        plan = world.on_main(partial(plan_stage, first, device, world.size))
        _train(first, plan, claim_both, device, world, stopwatch, stage=both.first)


def _train(
    job: Job,
    plan: Plan,
    claim: Callable[[], None],
    device: torch.device,
    world: World,
    stopwatch: Stopwatch,
    *,
    stage: str | None = None,
) -> None:
    """Build a planned run, `claim` its folder, record it there, and train it to its end."""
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
    if plan.is_new:
        world.on_main(partial(folder.clear_unstarted, job.out))
    head_start = stages.head_start(job.out) if job.stage else 0.0
    trainer.prepare(spent=stopwatch.seconds(), head_start=head_start)
    steps = trainer.total_steps
    world.on_main(claim)

    if not plan.is_new and trainer.is_finished:
        world.on_main(partial(_record_finished, job, plan, data, steps))
        trainer.fit(stage=stage)
        return
    with record.undone_if_untrained(job.out) if world.is_main else nullcontext():
        world.on_main(partial(_record, job, plan, data, steps))
        try:
            trainer.fit(stage=stage)
        finally:
            if world.is_main and trainer.total_steps != steps:  # changed, to keep to its time
                folder.write_config(job.out, plan.config, trainer.total_steps)


def _record(job: Job, plan: Plan, data: TrainingData, steps: int | None) -> None:
    """Write the settings, the data and the code that the coming steps are trained with."""
    if plan.changes:
        notice(f"Changed settings: {'; '.join(map(str, plan.changes))}.")
    record.add_changes(job.out, plan.changes)
    folder.write_config(job.out, plan.config, steps)
    _record_data(job.out, plan, data)
    code.store(job.out, plan.config.tree() | {"recipe": plan.config.recipe}, is_new=plan.is_new)
    if plan.is_new:
        folder.write_sizing_record(job.out, plan.sizing_record())
    if plan.is_new and job.stage is None:  # an earlier start may have planned two stages
        (job.out / STAGES).unlink(missing_ok=True)
    trust.sign(job.out, record.settings_in(job.out))


def _record_finished(job: Job, plan: Plan, data: TrainingData, steps: int | None) -> None:
    """A run with no step left takes on only where its data is, and the step at which it ended."""
    record.refuse_changes_to_a_finished_run(job.out, plan.changes)
    if all(change.key == "train.steps" for change in plan.changes):
        folder.write_config(job.out, plan.config, steps)
    _record_data(job.out, plan, data)
    trust.sign(job.out, record.settings_in(job.out))
    bring_up_to_date(job.out)


def _record_data(run: Path, plan: Plan, data: TrainingData) -> None:
    counts = {"train": len(data.train), "held_out": len(data.validation or ())}
    folder.write_data_record(run, plan.data_record() | {"counts": counts})
    plan.data.save(run)


def _steps_taken(run: Path) -> tuple[int, ...]:
    """Where each stage's newest checkpoint stands."""
    both = Stages.read(run)
    places = [run / both.first, run] if both else [run]
    return tuple(Checkpoints(place).newest_step() for place in places)
