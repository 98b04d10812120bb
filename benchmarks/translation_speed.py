"""A CycleGAN step beside the plain form of the same networks; and a very large photograph.

    python benchmarks/translation_speed.py [--model MODEL --photo PHOTO]

The photograph is enlarged to 24 megapixels and translated by the command, whose peak memory is
reported. At 6 megapixels, its tiles are compared with a single pass.
"""

import argparse
import copy
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import torch
from PIL import Image
from running import IMPASTO, call, side_by_side
from scoring import read
from torch import Tensor, nn
from torch.nn.functional import l1_loss

import impasto
from impasto.core.settings import merge, nest
from impasto.core.specs import Domains
from impasto.engine.learner import Learner
from impasto.engine.parallel import World
from impasto.layers import tiling
from impasto.runs import sizing
from impasto.runs.config import read_recipe, recipe_class

CPU = torch.device("cpu")
SPEC = impasto.DataSpec(
    channels=3, height=64, width=64, domains=Domains(channels_b=3, paired=False)
)
SIZES = {"model.network.width": 32, "model.network.blocks": 6, "discriminator.width": 32, "pool": 0}


def with_plain_layers(network: nn.Module) -> nn.Module:
    """PyTorch's own instance norms and convolutions."""
    for name, part in network.named_children():
        if isinstance(part, nn.Conv2d):
            part.__class__ = nn.Conv2d
        is_norm = isinstance(part, nn.GroupNorm)
        setattr(
            network,
            name,
            nn.InstanceNorm2d(part.num_groups) if is_norm else with_plain_layers(part),
        )
    return network


def plain_step(recipe: nn.Module, a: Tensor, b: Tensor) -> Callable[[], float]:
    """Six passes of the generators, and each discriminator once for each batch."""
    g, f, critics = recipe.model.a_to_b, recipe.model.b_to_a, recipe.discriminators
    generating, judging = (
        torch.optim.Adam(part.parameters(), 2e-4, (0.5, 0.999)) for part in (recipe.model, critics)
    )

    def squared(domain: str, images: Tensor, target: float) -> Tensor:
        return (critics[domain](images, impasto.Condition()) - target).square().mean()

    def step() -> float:
        fake_a, fake_b = f(b), g(a)
        critics.requires_grad_(False)
        loss = squared("a", fake_a, 1) + squared("b", fake_b, 1)
        loss = loss + 10 * (l1_loss(f(fake_b), a) + l1_loss(g(fake_a), b))
        loss = loss + 5 * (l1_loss(f(a), a) + l1_loss(g(b), b))
        generating.zero_grad()
        loss.backward()
        generating.step()
        critics.requires_grad_(True)
        judging.zero_grad()
        for domain, real, fake in (("a", a, fake_a), ("b", b, fake_b)):
            ((squared(domain, real, 1) + squared(domain, fake.detach(), 0)) / 2).backward()
        judging.step()
        return loss.item()

    return step


def steps() -> None:
    name, below = read_recipe("cyclegan/paper")
    config = sizing.complete(
        name, merge(below, nest(SIZES)), SPEC, impasto.Budget(1, "cpu", 1), CPU
    )
    recipe, (a, b) = recipe_class(name)(config.own, SPEC), torch.rand(2, 1, 3, 64, 64) * 2 - 1
    plain = plain_step(with_plain_layers(copy.deepcopy(recipe)), a, b)
    with_our_layers = plain_step(copy.deepcopy(recipe), a, b)
    learner = Learner(recipe, config.shared, CPU, World())
    with learner.training():

        def ours() -> None:
            learner.advance([{"a": a, "b": b}], None)

        ours()
        difference = abs(learner.meter.take_means(World())["generator/loss"] - plain())
        results = side_by_side(ours, plain, with_our_layers, rounds=21)
    print("| Step | ms | impasto is faster by |\n|---|---|---|")
    names = "impasto", "Plain", "Plain, with our layers"
    for label, (seconds, ratio) in zip(names, results, strict=True):
        print(f"| {label} | {1000 * seconds:.0f} | {ratio:.2f}x |")
    print(f"\nThe first losses differ by {difference:.1e}.")


def photograph(model: Path, photo: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, Image.open(photo) as picture:
        large, medium = Path(folder, "large.jpg"), Path(folder, "medium.png")
        picture.convert("RGB").resize((6000, 4000)).save(large)
        picture.convert("RGB").resize((3000, 2000)).save(medium)
        done = call(*IMPASTO, "translate", model, large, "--out", Path(folder, "out"), threads=2)
        image, loaded = read([medium], "RGB"), impasto.load(model, device="cpu")
    print(f"24 megapixels: {done.seconds:.0f} s, {done.peak_megabytes:.0f} MB at the peak.")
    with mock.patch.object(tiling, "_BYTES", 2**40):
        whole = loaded.translate(image)
    for name, affordable in {"measured": math.inf, "estimated": 0}.items():
        # One pass holds the same share of the picture as at 24 megapixels.
        with mock.patch.multiple(tiling, _BYTES=tiling._BYTES // 4, _BYTES_TO_MEASURE=affordable):
            errors = 255 * (loaded.translate(image) - whole).abs()
        print(f"Tiles, {name}: off by {errors.mean():.3f} of 255, and at most {errors.max():.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--photo", type=Path)
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.model:
        photograph(options.model, options.photo)
    else:
        steps()


if __name__ == "__main__":
    main()
