"""Forward and backward time of each network, channels-last against the contiguous layout.

    python benchmarks/memory_layout.py [--device cuda]

The two are timed in alternation, on one thread. It prints a Markdown table.
"""

import argparse
import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from running import side_by_side
from torch import Tensor, nn

from impasto import Budget, Condition, DataSpec
from impasto.engine.tuning import tuned
from impasto.planning.completion import complete
from impasto.planning.config import recipe_class

BATCH, ROUNDS, PASSES = 16, 9, 3
SPECS = [DataSpec(channels=1, height=28, width=28), DataSpec(channels=3, height=64, width=64)]


def networks(spec: DataSpec, device: torch.device) -> Iterator[tuple[str, nn.Module, list[Any]]]:
    """The default networks for a short run, each with its inputs."""
    budget = Budget(6e12 if device.type == "cpu" else 1e16, device.type, 10_000)
    diffusion, gan, vqvae = (
        recipe_class(name)(complete(name, {}, spec, budget, device).of_recipe, spec).to(device)
        for name in ("diffusion", "gan", "vqvae")
    )
    with device:
        images = torch.randn(BATCH, *spec.shape)
        yield "U-Net", diffusion.model.network, [images, torch.rand(BATCH), Condition()]
        yield (
            "generator",
            gan.model.network,
            [torch.randn(BATCH, gan.model.config.noise_width), Condition()],
        )
        yield "discriminator", gan.discriminator, [images, Condition()]
        yield "encoder", vqvae.model.encoders[0], [images]


def contiguous(network: nn.Module) -> Callable[..., Tensor]:
    """A copy whose weights, and the input of whose first convolution, are not channels-last."""
    network = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
    if isinstance(network, nn.Sequential):
        network = nn.Sequential(*network)  # ours would convert before every layer
    first = next(module for module in network.modules() if isinstance(module, nn.Conv2d))
    first.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    return network


def passes(network: Callable[..., Tensor], inputs: list[Any]) -> None:
    for _ in range(PASSES):
        loss = network(*inputs).square().mean()
        loss.backward()
    (loss + 0).item()  # waits for the device


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    device = parser.parse_args().device
    torch.set_num_threads(1)
    print("| Network | Images | Channels-last, ms | Contiguous, ms | Speed-up |")
    print("|---|---|---|---|---|")
    with tuned(device, deterministic=False):
        for spec in SPECS:
            for name, network, inputs in list(networks(spec, device)):
                pair = network, contiguous(network)
                timed = side_by_side(*(partial(passes, n, inputs) for n in pair), rounds=ROUNDS)
                (ours, other), ratio = (1000 * least / PASSES for least, _ in timed), timed[1][1]
                shape = "x".join(map(str, spec.shape))
                print(f"| {name} | {shape} | {ours:.1f} | {other:.1f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
