"""The rule that sizes follow, and how typed defaults become a tree of settings."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, NamedTuple

import pytest

from impasto import Budget
from impasto.core.settings import Choice
from impasto.models.diffusion.model import Diffusion
from impasto.nn.unet import UNet
from impasto.sizing.defaults import Defaults, Key
from impasto.sizing.optimizers import Optimizer
from impasto.sizing.rule import TUNED, Ladder, Power


class Size(NamedTuple):
    width: int
    blocks: int
    lr: float


RUNGS = {
    1e10: Size(16, 1, 8e-3),
    1e13: Size(32, 2, 4e-3),
    1e16: Size(64, 3, 2e-3),
    1e18: Size(256, 4, 5e-4),
}
LADDER = Ladder(RUNGS, growing=("width", "lr"))


def budget(flops, items=1000, memory=None):
    return Budget(flops, "cuda", items, memory)


def test_a_power_follows_the_budget_and_the_data_within_its_bounds():
    width = Power(64, compute=0.5, data=0.25, least=32, most=1024, flops=1e13)
    assert width.exact(budget(1e13)) == 64
    assert width.exact(budget(4e13)) == width.exact(budget(1e13, items=16_000)) == 128
    assert (width.exact(budget(0)), width.exact(budget(1e30))) == (32, 1024)


def test_a_count_rises_by_a_quarter_at_most_in_multiples_of_its_unit():
    width = Power(64, compute=0.2, unit=16)
    counts = [width.count(budget(1e13 * 1.5**power)) for power in range(40)]
    assert all(less <= more <= 1.25 * less for less, more in pairwise(counts))
    assert all(count % 16 == 0 for count in counts)
    assert counts[-1] == 1536


def test_a_ladder_keeps_its_tuned_rungs_and_ends_at_both_ends():
    assert all(LADDER.at(budget(flops)) == rung for flops, rung in RUNGS.items())
    assert LADDER.at(budget(TUNED)) == RUNGS[1e13]
    assert (LADDER.at(budget(0)), LADDER.at(budget(1e30))) == (RUNGS[1e10], RUNGS[1e18])


def test_between_two_rungs_only_the_growing_sizes_move_and_as_a_power():
    assert LADDER.at(budget(1e17)) == Size(width=128, blocks=3, lr=1e-3)
    assert LADDER.at(budget(0.999e18)) == RUNGS[1e18]._replace(blocks=3)


def test_little_memory_stops_the_growth():
    assert LADDER.at(budget(1e30, memory=4 * 10**9)) == LADDER.at(budget(1e17))


@dataclass(frozen=True, kw_only=True)
class WithMore(Defaults):
    crop: int | None
    penalty_weight: Annotated[float | None, Key("penalty.weight")] = None


@pytest.mark.parametrize(("weight", "more"), [(None, {}), (0.0, {"penalty": {"weight": 0.0}})])
def test_the_tree_of_defaults_holds_only_what_was_chosen(weight, more):
    defaults = WithMore(
        model=Diffusion.Config(network=Choice("unet", UNet, UNet.Config(multipliers=(1, 2)))),
        optimizers={"main": Optimizer("adam", 0.1)},
        batch_size=8,
        crop=None,
        penalty_weight=weight,
    )
    assert defaults.tree() == more | {
        "model": {"network": {"type": "unet", "multipliers": [1, 2]}},
        "optimizers": {"main": {"type": "adam", "lr": 0.1}},
        "train": {"batch_size": 8},
        "crop": None,
    }
