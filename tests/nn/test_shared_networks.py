"""The U-Net, the projection discriminator and spectral normalisation."""

import pytest
import torch
from torch import nn

from impasto import Condition, ConditionSpec, UserError
from impasto.nn.projection_discriminator import ProjectionDiscriminator
from impasto.nn.spectral import add_spectral_norms, refresh_spectral_norms
from impasto.nn.unet import UNet


def test_spectral_norm_bounds_the_gain_and_a_forward_pass_changes_nothing():
    torch.manual_seed(0)
    layer = nn.Conv2d(4, 6, 3)
    add_spectral_norms(layer)
    with torch.no_grad():
        layer.parametrizations.weight.original.normal_(std=5)
    assert torch.equal(layer(x := torch.randn(1, 4, 5, 5)), layer(x))
    for _ in range(100):
        refresh_spectral_norms(layer)
    assert torch.linalg.matrix_norm(layer.weight.flatten(1), 2).item() == pytest.approx(1, 1e-3)


def test_the_discriminators_score_is_linear_in_the_condition():
    config = ProjectionDiscriminator.Config(widths=[8, 8])
    critic = ProjectionDiscriminator(config, shape=(3, 7, 9), condition=ConditionSpec(vector=4))
    images, vector = torch.randn(5, 3, 7, 9), torch.randn(5, 4)
    none, once, twice = (critic(images, Condition(vector=k * vector)) for k in range(3))
    torch.testing.assert_close(twice - once, once - none)
    assert not torch.allclose(once, none)


@pytest.mark.parametrize("count", [3, 4, 6, 25])
def test_the_discriminator_sees_its_neighbours_at_any_batch_size(count):
    config = ProjectionDiscriminator.Config(widths=[8])
    critic = ProjectionDiscriminator(config, shape=(1, 4, 4), condition=ConditionSpec())
    images = torch.randn(count, 1, 4, 4)
    collapsed = critic(images[-1:].expand(count, -1, -1, -1), Condition())
    assert (critic(images, Condition())[-1] - collapsed[-1]).abs() > 1e-4


def test_the_unet_ignores_masked_tokens():
    config = UNet.Config(width=8, multipliers=[1], attention="transformer", zero_init=False)
    network = UNet(config, channels=1, condition=ConditionSpec(sequence=6))
    x, time, tokens = torch.randn(1, 1, 5, 7), torch.ones(1), torch.randn(1, 3, 6)
    masked = network(x, time, Condition(sequence=tokens, mask=torch.tensor([[True, True, False]])))
    torch.testing.assert_close(masked, network(x, time, Condition(sequence=tokens[:, :2])))
    assert not torch.allclose(masked, network(x, time, Condition(sequence=tokens)))


def test_a_condition_that_the_unet_cannot_take_fails_when_it_is_built():
    with pytest.raises(UserError, match="cannot take a sequence"):
        UNet(UNet.Config(attention="none"), channels=3, condition=ConditionSpec(sequence=4))
