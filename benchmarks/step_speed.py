"""Training steps, each beside a plain loop over the same networks, on one thread.

    python benchmarks/step_speed.py [NAME ...] [--compile]

Ours goes through the engine, with a preset's settings at a smaller size. Each form has a process of
its own, since the allocator's settings hold for all of one, and the two take turns step by step,
so that a change in the machine's speed falls on both.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from running import DEVICE, call, matmul_peak, seconds_of, table

ROUNDS = 21
_DEEP = {"type": "biggan_deep", "width": 16}


class Case(NamedTuple):
    title: str
    preset: str
    side: int
    batch_size: int
    settings: dict[str, object]


CASES = {
    "unet": Case(
        "U-Net, beside diffusers",
        "diffusion/ddpm-cifar10",
        side=32,
        batch_size=8,
        settings={
            "model.network": {"width": 32, "multipliers": [1, 2, 4], "blocks": 1, "dropout": 0},
            "model.network.head_width": 8,
            "model.network.attention_bias": True,
            "ema.decay": 0,
        },
    ),
    "vqvae": Case("VQ-VAE-2", "vqvae/ffhq128", 64, 8, {}),
    "cyclegan": Case(
        "CycleGAN",
        "cyclegan/paper",
        side=64,
        batch_size=1,
        settings={
            "model.network": {"width": 32, "blocks": 6},
            "discriminator.width": 32,
            "pool": 0,
        },
    ),
    "biggan_deep": Case(
        "BigGAN-deep", "gan/efficient-t2i", 64, 8, {"model.network": _DEEP, "discriminator": _DEEP}
    ),
    "dvae": Case(
        "dVAE", "dvae/unitable-1m", 64, 16, {"model.network.width": 64, "model.code_width": 128}
    ),
}


@contextmanager
def stepper(name: str, form: str) -> Iterator[Callable[[], object]]:
    """`form` is plain, ours or compiled. A step of either gives its first phase's loss."""
    import plain_steps
    import torch

    from impasto.core.settings import nest
    from impasto.core.specs import Budget, DataSpec, TextSpec
    from impasto.data.pairs.spec import Domains, PairSpec
    from impasto.engine import tuning
    from impasto.engine.distributed.parallel import World
    from impasto.engine.learner import Learner
    from impasto.planning.completion import complete
    from impasto.planning.config import layered, read_recipe, recipe_class

    _, preset, side, count, settings = CASES[name]
    (recipe_name, below), device = read_recipe(preset), torch.device(DEVICE)
    spec = DataSpec(
        channels=3,
        height=side,
        width=side,
        text=TextSpec(width=384, encoder="unused") if name == "biggan_deep" else None,
    )
    if name == "cyclegan":
        spec = PairSpec(**dict(spec), domains=Domains(channels_b=3, paired=False))
    sizes = {"train.batch_size": count, "train.micro_batch_size": count}
    given = layered(below, nest(settings | sizes))
    config = complete(recipe_name, given, spec, Budget(1, DEVICE, 1), device)
    torch.manual_seed(0)
    recipe = recipe_class(recipe_name)(config.of_recipe, spec).to(device)
    with device:
        a, b = torch.rand(2, count, *spec.shape) * 2 - 1
        batch = {"image": a, "a": a, "b": b, "text": {"sentence": torch.randn(count, 384)}}
    with torch.no_grad():
        recipe.initialize(batch)
    if form == "plain":
        yield getattr(plain_steps, name)(recipe, batch)
        return
    learner = Learner(recipe, config.shared, device, World())
    for group in learner.groups.values() if form == "compiled" else ():
        for network in group.networks:
            tuning.compile_in_place(network, "inductor", device)

    def step() -> float:
        learner.advance([batch], None)
        return learner.meter.take_means(learner.world)[f"{learner.phases[0].name}/loss"]

    with tuning.tuned(device, deterministic=False), learner.training():
        yield step


def alone(name: str, form: str) -> None:
    """Prints a plain step's operations; then, for each line read, the seconds of one step."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    with stepper(name, form) as step:
        if form == "plain":
            with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
                step()
        step()
        print(counter.get_total_flops() if form == "plain" else 0, flush=True)
        for _ in sys.stdin:
            print(seconds_of(step), flush=True)
    print(torch.cuda.max_memory_allocated() / 2**20 if DEVICE.startswith("cuda") else own_peak())


def own_peak() -> float:
    """The peak memory of this process, in MB."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def answer(process: subprocess.Popen[str], *, is_asked: bool = False) -> float:
    if is_asked:
        print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def row(name: str, ours: str, peak: float) -> list[str]:
    script = sys.executable, __file__, "--alone", name
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    start = partial(subprocess.Popen, env=os.environ | {"OMP_NUM_THREADS": "1"}, **pipes)
    with start([*script, ours]) as own, start([*script, "plain"]) as plain:
        _, operations = answer(own), answer(plain)
        rounds = [[answer(side, is_asked=True) for side in (own, plain)] for _ in range(ROUNDS)]
        megabytes = [float(side.communicate()[0]) for side in (own, plain)]
    seconds = (statistics.median(times) for times in zip(*rounds, strict=True))
    cells = (
        f"{1000 * taken:,.0f} ms, {operations / taken / peak:.0%}, {held:,.0f} MB"
        for taken, held in zip(seconds, megabytes, strict=True)
    )
    ratio = statistics.median(theirs / taken for taken, theirs in rounds)
    return [CASES[name].title, *cells, f"{ratio:.2f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--compile", action="store_true", help="ours with train.compile=true")
    options = parser.parse_args()
    peak = float(call(sys.executable, __file__, "--peak").output)
    print(f"The matmul peak is {peak / 1e9:,.0f} GFLOP/s.\n")
    rows = (row(name, "compiled" if options.compile else "ours", peak) for name in options.names)
    table(["Step", "Ours: time, share of peak, memory", "Plain", "Speed-up"], rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--alone"]:
        alone(*sys.argv[2:])
    elif sys.argv[1:] == ["--peak"]:
        print(matmul_peak())
    else:
        main()
