"""Forward and backward time of each network, channels-last against the contiguous layout.

    python benchmarks/memory_layout.py [--device cuda]

The two are timed in alternation, on one thread. It prints a Markdown table.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from impasto import Budget, Condition, DataSpec
from impasto.engine.tuning import tuned
from impasto.runs.config import recipe_class
from impasto.runs.sizing import complete

BATCH, ROUNDS = 16, 9
SPECS = [DataSpec(channels=1, height=28, width=28), DataSpec(channels=3, height=64, width=64)]


def networks(spec: DataSpec, device: torch.device) -> Iterator[tuple[str, nn.Module, list[Tensor]]]:
    """The default networks for a short run, each with its inputs."""
    budget = Budget(6e12 if device.type == "cpu" else 1e16, device.type, 10_000)
    diffusion, gan = (
        recipe_class(name)(complete(name, {}, spec, budget, device).own, spec).to(device)
        for name in ("diffusion", "gan")
    )
    with device:
        images = torch.randn(BATCH, *spec.shape)
        yield "U-Net", diffusion.model.network, [images, torch.rand(BATCH)]
        yield "generator", gan.model.network, [torch.randn(BATCH, gan.model.config.noise_width)]
        yield "discriminator", gan.discriminator, [images]


def contiguous(network: nn.Module) -> Callable[..., Tensor]:
    """A copy whose weights, and the input of whose first convolution, are not channels-last."""
    network = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
    first = next(module for module in network.modules() if isinstance(module, nn.Conv2d))
    first.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    return network


def seconds(network: Callable[..., Tensor], inputs: list[Tensor]) -> float:
    start = time.perf_counter()
    for _ in range(3):
        loss = network(*inputs, Condition()).square().mean()
        loss.backward()
    (loss + 0).item()  # waits for the device
    return (time.perf_counter() - start) / 3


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
                rounds = [[seconds(one, inputs) for one in pair] for _ in range(ROUNDS + 1)][1:]
                ours, other = (1000 * min(times) for times in zip(*rounds, strict=True))
                ratio = statistics.median(b / a for a, b in rounds)
                shape = "x".join(map(str, spec.shape))
                print(f"| {name} | {shape} | {ours:.1f} | {other:.1f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
