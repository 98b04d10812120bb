"""The restorer's guard against a mesh."""

import pytest
import torch

from impasto.models.translation.networks.restorer import Restorer


@pytest.mark.parametrize("distinct", [False, True])
def test_with_distinct_squares_a_flat_area_stays_flat_whatever_the_weights(distinct):
    config = Restorer.Config(widths=(8,), patch=4, distinct=distinct)
    network = Restorer(config, shape=(1, 96, 96), channels=1)
    torch.nn.init.normal_(network.out.weight)
    inside = network(torch.full((1, 1, 96, 96), 0.5))[..., 40:56, 40:56].detach()
    assert (inside.std() < 1e-4) == distinct
    assert inside.mean() != pytest.approx(0.5, abs=1e-3)
