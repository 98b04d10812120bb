"""What default runs ask of a GPU, counted on the simulated one: bytes, launches and memory."""

import re
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch
from half_operations import assert_agrees_with_float32, every_half_operation
from simulated_cuda import TO_32_BITS, Cuda, simulated_cuda
from simulated_device import DEVICE
from step_costs import costs_of_steps, sized_for_a_gpu
from support.networks import tiny_backbone
from support.pictures import write_shapes
from tiny_runs import ONLY_STEPS, TinyRuns

import impasto
from impasto.engine.learner import Learner
from impasto.engine.replay import STEPS_BEFORE_REPLAY
from impasto.nn import half_precision
from impasto.planning.hardware import Hardware


@pytest.mark.parametrize("recipe", ["diffusion+augmented", "gan+sketch+critic", "cyclegan"])
@pytest.mark.slow(but=["diffusion*"])
def test_pictures_cross_to_the_device_as_bytes(recipe, request):
    runs, sent = TinyRuns(recipe, request), []

    def note(learner, *_):
        sent.append(device.sent.copy())
        learner.step += 1
        return {}

    with simulated_cuda() as device, mock.patch.object(Learner, "advance", note):
        run = runs.train("run", ONLY_STEPS | {"train.device": "auto"})
    shape = impasto.load(run, device="cpu").spec.shape
    in_a_step = sent[1] - sent[0]
    domains = 2 if recipe == "cyclegan" else 1
    assert in_a_step[torch.uint8, shape] == domains * 8 * torch.Size(shape).numel()
    assert not in_a_step[torch.float32, shape]


@pytest.mark.parametrize("length", [{"train.steps": 100_000}, {"train.epochs": 5000}])
@pytest.mark.slow
def test_the_micro_batch_fills_the_card_whatever_the_kind_of_length(length, tmp_path):
    data = write_shapes(tmp_path / "data", size=64)
    settings = length | {"critic.backbone": str(tiny_backbone()), "train.batch_size": 32}

    def planned(memory):
        with (
            mock.patch("impasto.planning.plan.memory_of_gpu", return_value=memory),
            mock.patch("impasto.planning.hardware.measure", return_value=Hardware.nominal("cuda")),
            simulated_cuda(),
        ):
            return impasto.dry_run("gan", data, out=tmp_path / "run", settings=settings)

    roomy = planned(24 * 10**9)
    tight = planned(roomy["estimates"]["memory"])
    assert roomy["micro_batch_size"] == 32
    assert tight["micro_batch_size"] < 32
    assert tight["settings"]["model"] == roomy["settings"]["model"]


@pytest.mark.slow
def test_a_gans_features_stay_in_16_bits_and_channels_last():
    recipe, settings, shapes = sized_for_a_gpu("gan", tiny_backbone())
    with simulated_cuda(Cuda(has_numbers=False)) as device:
        (cost,) = costs_of_steps(device, recipe, settings, shapes, 1)

    def moved(is_counted):
        return sum(count for key, count in cost.traffic.items() if is_counted(*key))

    def is_wide_features(name, dtype, shape):
        """Pictures and sketches are thin, and a weight has no axis of 16 cells or more."""
        return len(shape) == 4 and min(shape[1:]) >= 16

    in_floats = moved(lambda *key: is_wide_features(*key) and key[1] == torch.float32)
    assert in_floats < 0.03 * moved(is_wide_features)
    assert moved(lambda name, *_: name == "layout") < 0.01 * cost.traffic.total()
    assert not moved(lambda name, *_: name == "native_group_norm")  # one block for each example


@pytest.mark.slow
def test_a_step_of_diffusions_first_stage_is_a_few_launches():
    recipe, settings, shapes = sized_for_a_gpu("autoencoder", tiny_backbone())
    with simulated_cuda(Cuda(has_numbers=False)) as device:
        first, *_, steady = costs_of_steps(
            device, recipe, settings, shapes, STEPS_BEFORE_REPLAY + 1
        )
    assert first.launches > 1000
    assert steady.launches < 150


@every_half_operation
@pytest.mark.parametrize("size", [(5, 7), (1, 2)])
def test_an_operation_in_16_bits_has_the_values_and_gradient_of_the_plain_one(name, size):
    with simulated_cuda():
        assert_agrees_with_float32(name, size, DEVICE, torch.bfloat16)


@pytest.mark.parametrize(
    "ours", [half_precision.doubled, partial(half_precision.group_norm, groups=1)]
)
def test_a_penalty_on_a_gradient_passes_through_an_operation_in_16_bits(ours):
    def second_derivative(x):
        x.requires_grad_()
        (first,) = torch.autograd.grad(ours(x).float().sin().sum(), x, create_graph=True)
        return torch.autograd.grad(first.float().square().sum(), x)[0].float().cpu()

    x = torch.randn(2, 8, 5, 7, generator=torch.Generator().manual_seed(0)).bfloat16()
    expected = second_derivative(x.float())
    with simulated_cuda():
        found = second_derivative(x.to(DEVICE))
    assert (found - expected).norm() < 0.03 * expected.norm()


def test_what_the_simulation_runs_in_32_bits_is_what_cudas_autocast_does():
    header = Path(torch.__file__).parent / "include" / "ATen" / "autocast_mode.h"
    listed = set(re.findall(r"_\((\w+)", header.read_text().partition("AT_FORALL_FP32(")[2]))
    python_only = {"interpolate", "__pow__", "square", "normalize", "cross_entropy"}
    assert TO_32_BITS - python_only - {"norm"} <= listed  # which has a list of its own
    assert {"upsample_bilinear2d", "upsample_nearest2d"} <= listed
