"""Training steps, each beside a plain loop over the same networks, on one thread.

    python benchmarks/step_speed.py [NAME ...] [--compile]

Ours goes through the engine, with a preset's settings at a smaller size. Each form has a process of
its own, since the allocator's settings hold for all of one, and the two take turns.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from running import DEVICE, call, matmul_peak, seconds_of, table

ROUNDS, SECONDS_PER_ROUND = 3, 3.0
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
    from impasto.core.specs import Budget, DataSpec, Domains, TextSpec
    from impasto.engine import tuning
    from impasto.engine.learner import Learner
    from impasto.engine.parallel import World
    from impasto.runs.config import layered, read_recipe, recipe_class
    from impasto.runs.sizing import complete

    _, preset, side, count, settings = CASES[name]
    (recipe_name, below), device = read_recipe(preset), torch.device(DEVICE)
    spec = DataSpec(
        channels=3,
        height=side,
        width=side,
        domains=Domains(channels_b=3, paired=False) if name == "cyclegan" else None,
        text=TextSpec(width=384, encoder="unused") if name == "biggan_deep" else None,
    )
    sizes = {"train.batch_size": count, "train.micro_batch_size": count}
    given = layered(below, nest(settings | sizes))
    config = complete(recipe_name, given, spec, Budget(1, DEVICE, 1), device)
    torch.manual_seed(0)
    recipe = recipe_class(recipe_name)(config.own, spec).to(device)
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
    """Prints the median seconds of a step, a plain one's operations, and bytes on a GPU."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    with stepper(name, form) as step:
        if form == "plain":
            with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
                step()
        step()
        times = [seconds_of(step)]
        while len(times) < 3 or sum(times) < SECONDS_PER_ROUND:
            times.append(seconds_of(step))
    operations = counter.get_total_flops() if form == "plain" else 0
    on_gpu = torch.cuda.max_memory_allocated() if DEVICE.startswith("cuda") else 0
    print(json.dumps([statistics.median(times), operations, on_gpu]))


def row(name: str, ours: str, peak: float) -> list[str]:
    script, cells = (sys.executable, __file__, "--alone", name), []
    rounds = [[call(*script, form) for form in (ours, "plain")] for _ in range(ROUNDS)]
    results = [[json.loads(done.output) for done in pair] for pair in rounds]
    for side in (0, 1):
        seconds = min(pair[side][0] for pair in results)
        megabytes = results[0][side][2] / 2**20 or rounds[0][side].peak_megabytes
        share = results[0][1][1] / seconds / peak
        cells.append(f"{1000 * seconds:,.0f} ms, {share:.0%}, {megabytes:,.0f} MB")
    ratio = statistics.median(plain[0] / own[0] for own, plain in results)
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
