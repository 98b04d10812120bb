"""The bytes that processes exchange in a step, counted between two real ones.

    python benchmarks/traffic.py IMAGES

Networks have the default size for ten minutes on a GPU, and take their steps on the CPU. The time
for more processes is an estimate: a ring sends 2 (N - 1) / N times what is summed.
"""

import argparse
import tempfile
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from running import table

import impasto
from impasto.engine.distributed.launcher import launch
from impasto.engine.learner import Learner
from impasto.planning import survey

# Bytes per second that we assume for each GPU: NVLink in a machine, and InfiniBand between them.
LINKS = {8: 200e9, 64: 25e9}
ON_A_GPU = impasto.Budget(4e13 * 600, "cpu", 100_000)


def count(folders: tuple[Path, Path]) -> None:
    (images, out), rows, advance = folders, [], Learner.advance

    def counted(learner: Learner, *arguments: object) -> object:
        with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as spy:
            scheduled = advance(learner, *arguments)
        if learner.step == 2:  # the first has a penalty too
            summed = sum(call.args[0].nbytes for call in spy.call_args_list)
            weights = sum(p.numel() for group in learner.groups.values() for p in group.weights)
            times = (f"{2 * (n - 1) / n * summed / rate * 1000:.2f}" for n, rate in LINKS.items())
            rows.append(
                [f"`{name}`", f"{weights / 1e6:.1f}", f"{summed / 1e6:.1f}", spy.call_count, *times]
            )
        return scheduled

    settings = {"train.steps": 2, "train.batch_size": 8, "train.device": "cpu"}
    settings |= {"preview.every": None, "validation.every": None}
    with (
        mock.patch.object(Learner, "advance", counted),
        mock.patch.object(survey, "budget_of", return_value=ON_A_GPU),
    ):
        for name in ("diffusion", "gan", "vqvae"):
            impasto.train(name, images, out=out / name, settings=settings)
    if dist.get_rank() == 0:
        estimates = (f"Estimate for {n} GPUs, ms" for n in LINKS)
        table(["Recipe", "Weights, M", "Summed, MB", "Calls", *estimates], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        launch(count, (parser.parse_args().images, Path(folder)), 2)
