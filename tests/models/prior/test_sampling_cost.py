"""The cache of a prior's sampling spares arithmetic."""

from unittest import mock

import pytest
import torch
from support.tiny import train_tiny
from torch.utils.flop_counter import FlopCounterMode

import impasto
from impasto.models.prior.autoregressive import fill_plainly


@pytest.mark.parametrize(
    "name", ["prior", pytest.param("prior+pixelsnail", marks=pytest.mark.slow)]
)
def test_cached_sampling_does_a_fraction_of_the_arithmetic(name, shapes, tokenizer, tmp_path):
    model = impasto.load(train_tiny(name, shapes, tmp_path, {"train.steps": 1}, tokenizer))
    model.tokenizer.decode = lambda tokens, **_: torch.zeros(1, 3, 8, 8)

    def plainly(self, tokens, condition, choose):
        fill_plainly(lambda drawn: self(drawn, condition), tokens, choose)

    with FlopCounterMode(display=False) as cached:
        model.sample(1)
    network = type(model.levels[0].network)
    with mock.patch.object(network, "fill", plainly), FlopCounterMode(display=False) as plain:
        model.sample(1)
    assert 0 < 4 * cached.get_total_flops() < plain.get_total_flops()
