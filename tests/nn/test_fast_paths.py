"""What is written for speed computes what the plain form does."""

import copy
from unittest import mock

import pytest
import torch
from hypothesis import given, strategies as st
from torch import nn
from torch.nn import functional as F

from impasto.engine import adam, muon
from impasto.nn import convolutions, winograd
from impasto.nn.convolutions import Conv, EnlargingConv, PointConv
from impasto.nn.norms import GroupNorm

SIDES = st.integers(1, 7)


def assert_same_function(ours, theirs, *inputs):
    """In value, and in the first and second derivatives."""

    def derivatives(function):
        leaves = [x.double().requires_grad_() for x in inputs]
        result = function(*leaves)
        first = torch.autograd.grad(result.sin().sum(), leaves, create_graph=True)
        return result, first, torch.autograd.grad(first[0].square().sum(), leaves)

    torch.testing.assert_close(derivatives(ours), derivatives(theirs), rtol=1e-6, atol=1e-6)


@given(SIDES, SIDES, st.booleans())
def test_winograds_form_is_a_convolution(height, width, reflect):
    torch.manual_seed(0)
    assert_same_function(
        lambda x, w: winograd.convolve(x, w, reflect=reflect),
        lambda x, w: F.conv2d(F.pad(x, [1] * 4, "reflect" if reflect else "constant"), w),
        torch.randn(2, 3, height + reflect, width + reflect),
        torch.randn(5, 3, 3, 3),
    )


def test_a_large_batch_goes_in_parts():
    torch.manual_seed(0)
    x, weight = torch.randn(3, 64, 48, 40), torch.randn(4, 64, 3, 3) / 24
    torch.testing.assert_close(
        winograd.convolve(x, weight), F.conv2d(x, weight, padding=1), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_wide_layer_takes_it_and_loses_little_to_rounding(layout, monkeypatch):
    monkeypatch.setattr(convolutions, "_IS_MEASURED_CPU", True)
    torch.manual_seed(0)
    layer = Conv(128, 128, 3, padding=1, padding_mode="reflect")
    x = torch.randn(2, 128, 32, 30).contiguous(memory_format=layout)
    with mock.patch.object(winograd, "_places", wraps=winograd._places) as spy, torch.no_grad():
        exact, result = copy.deepcopy(layer).double()(x.double()), layer(x)
    assert (spy.call_count, result.is_contiguous(memory_format=layout)) == (1, True)
    assert (result - exact).abs().max() < 1e-5 * exact.abs().max()


def test_an_enlarging_convolution_is_upsampling_and_a_convolution():
    layer, x = EnlargingConv(5, 7), torch.randn(2, 5, 3, 4)
    torch.testing.assert_close(layer(x), nn.Conv2d.forward(layer, F.interpolate(x, scale_factor=2)))


def test_a_point_convolution_is_one():
    layer, x = PointConv(5, 7), torch.randn(2, 5, 3, 4)
    torch.testing.assert_close(layer(x), nn.Conv2d.forward(layer, x))


def test_narrow_layers_and_inference_keep_pytorchs_bits():
    for layer in (Conv(8, 8, 3, padding=1), Conv(128, 128, 3, padding=1).eval()):
        x = torch.randn(2, layer.in_channels, 32, 32)
        assert layer(x).equal(nn.Conv2d.forward(layer, x))


@pytest.mark.parametrize(("groups", "side"), [(6, 5), (1, 5), (1, 128)])
def test_group_norm_is_exact_and_keeps_the_layout(groups, side):
    torch.manual_seed(0)
    x = (3 + torch.randn(2, 12, side, side)).contiguous(memory_format=torch.channels_last)
    normed = GroupNorm(groups, 12).eval()(x)
    torch.testing.assert_close(normed, F.group_norm(x.double(), groups).float(), rtol=0, atol=2e-5)
    assert normed.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
def test_our_adam_has_pytorchs_bits(name):
    def trained(home):
        torch.manual_seed(0)
        layer, unused = nn.Linear(3, 2), nn.Parameter(torch.ones(1))
        options = {"lr": 0.1, "betas": (0.5, 0.9), "weight_decay": 0.2, "fused": True}
        optimizer = getattr(home, name)([*layer.parameters(), unused], **options)
        for _ in range(3):
            layer(torch.randn(4, 3)).square().sum().backward()
            optimizer.step()
        return layer.state_dict(), unused, optimizer.state_dict()["state"]

    torch.testing.assert_close(trained(adam), trained(torch.optim), rtol=0, atol=0)


@pytest.mark.parametrize("rank", [1, 8, 64])
def test_newton_schulz_on_the_gram_matrix_agrees_with_the_direct_form(rank):
    torch.manual_seed(0)
    x = (torch.randn(2, 64, rank) / torch.arange(1, rank + 1) ** 2) @ torch.randn(2, rank, 576)
    exact = muon._directly(x.double() / x.norm(dim=(1, 2), keepdim=True))
    assert (muon.orthogonalize(x) - exact).norm() < 2e-3 * exact.norm()
