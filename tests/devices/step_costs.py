"""The launches and memory traffic of a recipe's steps, on the simulated GPU.

PYTHONPATH=tests python tests/devices/step_costs.py
"""

import runpy
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import torch
from simulated_cuda import Cuda, simulated_cuda
from simulated_device import DEVICE
from support.places import ROOT

from impasto.engine.distributed.parallel import World
from impasto.engine.learner import Learner
from impasto.engine.replay import STEPS_BEFORE_REPLAY
from impasto.engine.starting import compile_networks

gpu_runs = runpy.run_path(str(ROOT / "benchmarks" / "gpu_runs.py"))
sized_for_a_gpu = gpu_runs["sized_for_a_gpu"]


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


def print_table(backbone):
    print("| Step | Batch | Kernels | Launches | Memory traffic, GB |\n|---|---|---|---|---|")
    for name in gpu_runs["MINUTES"]:
        recipe, settings, shapes = sized_for_a_gpu(name, backbone)
        with simulated_cuda(Cuda(has_numbers=False)) as device:
            *_, steady = costs_of_steps(device, recipe, settings, shapes, STEPS_BEFORE_REPLAY + 1)
        in_graphs = sum(graph.kernels - 1 for graph in device.graphs)
        counts = f"{steady.launches + in_graphs:,} | {steady.launches}"
        gigabytes = steady.traffic.total() / 1e9
        print(f"| `{name}` | {settings.train.batch_size} | {counts} | {gigabytes:.1f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print_table(gpu_runs["write_resnet18"](Path(folder)))
