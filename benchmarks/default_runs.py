"""The runs that users make with no settings, planned and built as `train` does it."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from steppers import Built

from impasto.commands.train import job_for
from impasto.core.batches import unpacked
from impasto.core.devices import place
from impasto.core.nested import to_device
from impasto.core.phases import Batch
from impasto.engine.starting import show_data
from impasto.planning.job import Job
from impasto.planning.plan import Plan, with_fitting_micro_batch
from impasto.planning.stages import Stages
from impasto.storage.model_folder import save_model
from impasto.training.building import build
from impasto.training.resuming import plan_job, plan_stage


class Case(NamedTuple):
    title: str
    recipe: str
    dataset: str
    is_first_stage: bool = False


CASES = {
    "gan": Case("`gan`", "gan", "leaves256"),
    "autoencoder": Case("`diffusion`, first stage", "diffusion", "leaves256", is_first_stage=True),
    "diffusion": Case("`diffusion`, second stage", "diffusion", "leaves256"),
    "cyclegan": Case("`cyclegan`", "cyclegan", "horse2zebra128"),
    "denoise": Case("`denoise`", "denoise", "w2s_widefield/trainA"),
    "music": Case("`music`", "music", "pop909"),
}


def default_run(case: Case, data: Path, device: torch.device) -> Built:
    """`data` is the folder of datasets. A second stage gets the first one's model, untrained."""
    with tempfile.TemporaryDirectory() as folder:
        overrides = {"train.device": str(device)}
        data /= case.dataset
        job = job_for(case.recipe, data, Path(folder, "run"), overrides, trust_code=False)
        plan = plan_job(job, device, 1)
        if not isinstance(plan, Stages):
            if case.is_first_stage:
                raise SystemExit(f"{case.recipe} has no first stage on {data}: give photographs.")
            return _built(job, plan, device)
        first_job, second_job = plan.first_job(job), plan.second_job(job)
        first = _built(first_job, plan_stage(first_job, device, 1), device)
        if case.is_first_stage:
            return first
        plan.write(job.out)
        save_model(first.recipe.model, first_job.out, step=0)
        return _built(second_job, plan_stage(second_job, device, 1), device)


def _built(job: Job, plan: Plan, device: torch.device) -> Built:
    recipe, data, _ = build(job, plan, device)
    plan = replace(plan, config=with_fitting_micro_batch(plan, recipe, data.train, 1))
    settings = plan.config.shared
    show_data(place(recipe, device), data.train, settings.train.seed, device, is_new=True)

    def examples(positions: range) -> Batch:
        chosen = data.train.order(settings.train.seed, positions)
        return unpacked(to_device(data.train.packed(*chosen), device))

    return Built(recipe, settings, examples)
