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
from impasto.nn.convolutions import (
    Conv,
    EnlargingConv,
    FoldingConv,
    FrozenConv,
    FrozenStem,
    PointConv,
)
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
        lambda x, w, b: winograd.convolve(x, winograd.evaluated(w), b, reflect=reflect),
        lambda x, w, b: F.conv2d(F.pad(x, [1] * 4, "reflect" if reflect else "constant"), w, b),
        torch.randn(2, 3, height + reflect, width + reflect),
        torch.randn(5, 3, 3, 3),
        torch.randn(5),
    )


def test_a_large_batch_goes_in_unequal_parts():
    torch.manual_seed(0)
    assert_same_function(
        lambda x, w: winograd.convolve(x, winograd.evaluated(w), None),
        lambda x, w: F.conv2d(x, w, padding=1),
        torch.randn(5, 64, 32, 30),
        torch.randn(4, 64, 3, 3) / 24,
    )


@pytest.mark.parametrize("learns", [0, 1])
def test_winograds_form_has_a_gradient_for_either_factor_alone(learns):
    torch.manual_seed(0)
    factors = [torch.randn(2, 3, 5, 6).double(), torch.randn(4, 3, 3, 3).double()]

    def of_one(convolve):
        return lambda leaf: convolve(*factors[:learns], leaf, *factors[learns + 1 :])

    assert_same_function(
        of_one(lambda x, w: winograd.convolve(x, winograd.evaluated(w), None)),
        of_one(lambda x, w: F.conv2d(x, w, padding=1)),
        factors[learns],
    )


def test_a_frozen_layer_evaluates_its_kernel_once_and_again_when_it_is_loaded(monkeypatch):
    monkeypatch.setattr(convolutions, "_IS_MEASURED_CPU", True)
    torch.manual_seed(0)
    layer, other = (FrozenConv(64, 64, 3, padding=1).requires_grad_(False) for _ in range(2))
    x = torch.randn(8, 64, 16, 16)
    with mock.patch.object(winograd, "evaluated", wraps=winograd.evaluated) as spy:
        layer(x)
        torch.testing.assert_close(layer(x), nn.Conv2d.forward(layer, x), atol=1e-4, rtol=0)
        assert spy.call_count == 1
        layer.load_state_dict(other.state_dict())
        torch.testing.assert_close(layer(x), nn.Conv2d.forward(other, x), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_a_compiled_layer_keeps_winograds_form(monkeypatch):
    monkeypatch.setattr(convolutions, "_IS_MEASURED_CPU", True)
    torch.manual_seed(0)
    layer, x = Conv(64, 64, 3, padding=1), torch.randn(8, 64, 16, 16, requires_grad=True)

    def gradients(function):
        return torch.autograd.grad(function(x).square().sum(), [x, *layer.parameters()])

    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(gradients(compiled), gradients(layer), atol=0, rtol=0)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_wide_layer_takes_it_and_loses_little_to_rounding(layout, monkeypatch):
    monkeypatch.setattr(convolutions, "_IS_MEASURED_CPU", True)
    torch.manual_seed(0)
    layer = Conv(128, 128, 3, padding=1, padding_mode="reflect")
    x = torch.randn(2, 128, 32, 30).contiguous(memory_format=layout)
    with mock.patch.object(winograd, "convolve", wraps=winograd.convolve) as spy, torch.no_grad():
        exact, result = copy.deepcopy(layer).double()(x.double()), layer(x)
    assert (spy.call_count, result.is_contiguous(memory_format=layout)) == (1, True)
    assert (result - exact).abs().max() < 1e-5 * exact.abs().max()


def test_an_enlarging_convolution_is_upsampling_and_a_convolution():
    layer, x = EnlargingConv(5, 7), torch.randn(2, 5, 3, 4)
    torch.testing.assert_close(layer(x), nn.Conv2d.forward(layer, F.interpolate(x, scale_factor=2)))


def test_a_folding_convolution_is_an_unshuffle_and_a_point_convolution():
    layer, x = FoldingConv(3, 7, 4), torch.randn(2, 3, 8, 12)
    torch.testing.assert_close(layer(x), nn.Conv2d.forward(layer, F.pixel_unshuffle(x, 4)))


@pytest.mark.parametrize("size", [(8, 12), (7, 8)])
def test_a_frozen_stem_has_the_plain_ones_gradient(size):
    layer = FrozenStem(3, 5, 7, 2, 3).double().requires_grad_(False)
    assert_same_function(layer, lambda x: nn.Conv2d.forward(layer, x), torch.randn(2, 3, *size))


def test_a_frozen_convolution_in_16_bits_follows_a_change_of_its_weight():
    layer, x = FrozenConv(4, 4, 3, padding=1).requires_grad_(False), torch.randn(2, 4, 5, 5)
    for _ in range(2):
        with torch.autocast("cpu", torch.bfloat16):
            assert layer(x).equal(nn.Conv2d.forward(layer, x))
        layer.weight.neg_()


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


def test_newton_schulz_rounds_on_a_cpu_only_if_it_may_and_then_stays_near(monkeypatch):
    monkeypatch.setattr(muon, "has_bf16", lambda: True)
    x = torch.randn(1, 128, 128, generator=torch.Generator().manual_seed(0))
    exact = muon._directly(x.double() / x.norm())
    errors = [(muon.orthogonalize(x, cpu_may_round=may) - exact).norm() for may in (False, True)]
    assert errors[0] < 1e-4 * exact.norm() < errors[1] < 0.05 * exact.norm()
