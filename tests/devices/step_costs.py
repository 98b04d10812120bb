"""The launches and memory traffic of a recipe's steps, on the simulated GPU."""

import runpy
from collections import Counter
from typing import NamedTuple

import torch
from simulated_device import DEVICE
from support.places import ROOT

from impasto.engine.distributed.parallel import World
from impasto.engine.learner import Learner
from impasto.engine.starting import compile_networks

sized_for_a_gpu = runpy.run_path(str(ROOT / "benchmarks" / "gpu_runs.py"))["sized_for_a_gpu"]


class StepCost(NamedTuple):
    launches: int
    traffic: Counter


def costs_of_steps(device, recipe, settings, shapes, count):
    """Of a run's first steps, on a `Cuda` without numbers, with the whole batch at once."""
    learner = Learner(recipe, settings, DEVICE, World())
    learner.divide(learner.batch_size)
    train = settings.train.model_copy(update={"compile": "auto"})
    compile_networks(learner, train, 1000, is_resumed=False)
    batch = {k: torch.empty(learner.batch_size, *v, device=DEVICE) for k, v in shapes.items()}
    costs = []
    with learner.training():
        for _ in range(count):
            launches, traffic = device.kernels, device.traffic.copy()
            learner.advance([batch], 1000)
            costs.append(StepCost(device.kernels - launches, device.traffic - traffic))
    return costs
