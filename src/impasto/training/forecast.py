"""A dry run: plan and build as `train` does, and describe the result in place of training it."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from typing import Any, TypeVar

import torch
from torch import nn

from impasto.core.notices import notice
from impasto.core.recipe import Recipe, trained_networks
from impasto.core.settings import Tree, lookup
from impasto.engine.checkpoints import Checkpoints
from impasto.engine.progress_display import duration
from impasto.engine.settings import TrainSettings
from impasto.planning import cost, hardware, stages
from impasto.planning.job import Job
from impasto.planning.plan import Plan
from impasto.planning.stages import Stages
from impasto.planning.tokenizers import tokenizer_in
from impasto.storage import hub
from impasto.training.building import build
from impasto.training.execution import device_of, require_devices
from impasto.training.resuming import plan_job, plan_stage

T = TypeVar("T")


def forecast(job: Job, devices: int) -> Tree:
    """The choices of a run on so many devices, and estimates of what it would take."""
    require_devices(devices)
    with hub.dry_run():
        plan = _planned(plan_job, job, devices)
        if isinstance(plan, Stages):
            return _of_both(plan, job, devices)
        return _forecast(job, plan, devices)[0]


def _threads_of_each(devices: int) -> AbstractContextManager[None]:
    """The processes of a run share the cores."""
    return hardware.using_threads(max(1, torch.get_num_threads() // devices))


def _planned(plan: Callable[[Job, torch.device, int], T], job: Job, devices: int) -> T:
    with _threads_of_each(devices):
        return plan(job, device_of(job), devices)


def _of_both(both: Stages, job: Job, devices: int) -> Tree:
    """Forecast two stages. The second is sized on the first one's model before its training."""
    first, second = both.first_job(job), both.second_job(job)
    with stages.named_in_advice(both, job.out):
        plan = _planned(plan_stage, first, devices)
        # Both stages read the same data, which the second describes with its classes.
        of_first, recipe = _forecast(first, plan, devices, announces_data=False)
    assert second.stage is not None
    untrained = tokenizer_in(recipe.model, both.first).described()
    second = replace(second, stage=replace(second.stage, untrained=untrained))
    plan = _planned(plan_stage, second, devices)
    return _forecast(second, plan, devices, 60 * (both.minutes or 0))[0] | {"first_stage": of_first}


def _forecast(
    job: Job, plan: Plan, devices: int, head_start: float = 0.0, *, announces_data: bool = True
) -> tuple[Tree, Recipe]:
    device = device_of(job)
    with _threads_of_each(devices):
        measured = plan.measured or hardware.measure(device, plan.config.shared.train)
        rate = measured.flops * measured.speedup(devices)
    recipe, data, _ = build(job, plan, device, announces_data=announces_data)
    config, counted = plan.config, None
    try:
        example = cost.example_of(data.train)
        counted = cost.count(recipe, example, recompute=config.shared.train.recompute)
    except cost.Uncountable as error:
        notice(f"There is no estimate of memory or speed, as {error}")
    if counted:
        config = plan.fitted(counted, devices)
    train = config.shared.train
    held = min(train.micro_batch_size or train.batch_size, math.ceil(train.batch_size / devices))
    flops = counted.example_flops * train.batch_size if counted else None
    step = 0 if plan.is_new else Checkpoints(job.out).newest_step()
    progress: Tree = {"seconds": head_start}
    pace = flops / rate if flops else None
    if step:  # its own steps are a better guide than the count
        progress = Checkpoints(job.out).progress() or progress
        if spent := progress["seconds"] - stages.head_start(job.out):
            pace = spent / step
    seen = progress.get("samples_seen", step * train.batch_size)
    steps = _steps(train, len(data.train), step, seen, progress, pace)
    seconds = None if steps is None or pace is None else max(0, steps - step) * pace
    trained = nn.ModuleList(trained_networks(recipe))
    return {
        "recipe": config.recipe,
        "resumes_from": None if plan.is_new else step,
        "device": asdict(measured) | {"count": devices},
        "data": config.kind.describe(plan.data.spec),
        "examples": len(data.train),
        "parameters": sum(weight.numel() for weight in recipe.model.parameters()),
        "trained_parameters": sum(w.numel() for w in trained.parameters() if w.requires_grad),
        "batch_size": train.batch_size,
        "micro_batch_size": held,
        "estimates": {
            "memory": counted and counted.memory(held),
            "flops_per_step": flops,
            "steps": steps,
            "passes": steps and (seen + (steps - step) * train.batch_size) / len(data.train),
            "seconds_left": seconds,
        },
        "settings": config.tree(),
    }, recipe


def _steps(
    train: TrainSettings, examples: int, step: int, seen: int, progress: Tree, pace: float | None
) -> int | None:
    """The length of a run that has `seen` examples by `step`, and takes `pace` seconds a step."""
    if train.epochs is not None:
        return step + math.ceil(round((train.epochs * examples - seen) / train.batch_size, 6))
    if train.minutes is None:
        return train.steps
    if progress.get("minutes") == train.minutes:
        return int(progress["steps"])
    left = max(0, 60 * train.minutes - progress.get("seconds", 0.0))
    return None if pace is None else step + math.ceil(left / pace)


def in_words(result: Tree) -> dict[str, str]:
    """The result of `forecast` as the rows of a table."""
    device, estimates, step = result["device"], result["estimates"], result["resumes_from"]
    steps, memory, seconds = (estimates[key] for key in ("steps", "memory", "seconds_left"))
    action = "a new run" if step is None else f"resumes from step {step:,}"
    if step is not None and steps is not None and step >= steps:
        action = f"already finished, at step {step:,}"
    speed = f"{device['peak_flops'] / 1e9:,.0f} GFLOP/s"
    if device["kind"] == "cpu":
        speed += " a core"
    size = f", {device['memory'] / 1e9:.1f} GB" if device["memory"] else ""
    weights, trained = result["parameters"], result["trained_parameters"]
    rows = {
        "run": f"{result['recipe']}, {action}",
        "device": f"{device['name']}{size}, measured at {speed}; {device['count']} in use",
        **result["data"],
        "examples": f"{result['examples']:,} to train on",
        "network": _network(lookup(result["settings"], "model.network")),
        "parameters": f"{weights:,} in the model, {trained:,} in training",
        "batch": f"{result['batch_size']:,}, in micro-batches of {result['micro_batch_size']:,}",
    }
    if memory is not None:
        rows["memory"] = f"about {memory / 1e9:.1f} GB in each process (an estimate)"
        if device["memory"] and memory > device["memory"]:
            rows["memory"] += ". That may not fit: lower train.micro_batch_size or data.size"
    if steps is not None:
        is_timed = lookup(result["settings"], "train.minutes") is not None
        length = f"{steps:,} steps, {estimates['passes']:,.1f} passes over the data"
        rows["length"] = f"about {length} (an estimate)" if is_timed else length
    if first := result.get("first_stage"):
        of_first = in_words(first)
        rows["first stage"] = "; ".join(
            of_first[k] for k in ("run", "network", "memory") if k in of_first
        )
        seconds = seconds and seconds + (first["estimates"]["seconds_left"] or 0)
    if seconds:
        rows["time left"] = f"about {duration(seconds)} (an estimate)"
    return rows


def _network(settings: Any) -> str:
    """Its type and the settings that give it its size. `--json` has all of them."""
    if not isinstance(settings, dict):
        return "the recipe's own"
    keys = (key for key in ("width", "widths", "multipliers", "blocks", "patch") if key in settings)
    return ", ".join([str(settings.get("type")), *(f"{key} {settings[key]}" for key in keys)])
