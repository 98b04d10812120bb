"""Every recipe on the simulated device: train, resume, preview, sample and evaluate."""

from collections import Counter
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import pytest
import torch
from simulated_device import DEVICE, simulated
from support.runs import stopped_at
from tiny_runs import TinyRuns, assert_agrees_with_the_cpu, every_recipe, outputs_of, short

import impasto
from impasto.engine.learner import Learner

# The most kernels in a step of each tiny recipe: about a quarter over the count.
KERNELS = {
    "diffusion": 700,
    "diffusion+latent": 700,
    "diffusion+text": 800,
    "distill": 2500,
    "gan": 800,
    "gan+text": 1100,
    "dvae": 425,
    "vqvae": 500,
    "vqgan": 550,
    "prior": 700,
    "denoise": 700,
    "prior+masked": 1000,
    "prior+text": 725,
    "prior+pixelsnail": 1300,
    "pix2pix": 225,
    "cyclegan": 550,
    "cut": 800,
    "ugatit": 3000,
    "munit": 1025,
    "gan+sketch+critic": 1250,
    "cyclegan+critic": 2300,
    "cut+critic": 1100,
    "ugatit+critic": 3000,
    "munit+critic": 2100,
    "music": 1700,
    "music+roll": 1100,
    "music+attention": 4700,
    "VaeRecipe": 100,
    "GcGan": 400,
}
KERNELS_OF_ANY_OTHER = 1000

SETTINGS = {"train.device": "auto", "train.steps": 4, "train.deterministic": True}
SETTINGS |= {"data.holdout": 0.5}  # a distance needs two pictures
PICTURES = torch.rand(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))


class Cost(NamedTuple):
    kernels: int
    waits: Counter
    phases: int


@contextmanager
def costs_of_steps(device):
    costs, advance = [], Learner.advance

    def counted(learner, *arguments):
        kernels, waits = device.kernels, device.waits.copy()
        phases = sum(phase.due(learner.step) for phase in learner.phases)
        scheduled = advance(learner, *arguments)
        costs.append(Cost(device.kernels - kernels, device.waits - waits, phases))
        return scheduled

    with mock.patch.object(Learner, "advance", counted):
        yield costs


@every_recipe
@pytest.mark.slow(but=["diffusion", "gan+critic", "vqvae", "cut"])
def test_a_recipe_works_on_another_device_within_its_budgets(recipe, request, monkeypatch):
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten())
    monkeypatch.setattr("impasto.commands.evaluate.DEFAULT_BACKBONE", backbone)
    runs = TinyRuns(recipe, request)
    with simulated() as device, costs_of_steps(device) as costs:
        with stopped_at(1):
            runs.train("run", SETTINGS)
        run = impasto.resume(runs.folder / "run", trust_code=True)
        model = impasto.load(run, trust_code=True)
        assert model.device == DEVICE
        outputs = outputs_of(model)
        data = [runs.data / "blue", runs.data / "red"] if recipe == "denoise" else runs.data
        scores = impasto.evaluate(run.path, data, n=4, metrics="all", trust_code=True)

    assert scores["metrics"]
    assert list(run.path.glob("previews/**/*.png"))
    on_cpu = impasto.load(run, device="cpu", trust_code=True)
    torch.testing.assert_close(outputs, outputs_of(on_cpu), atol=1e-3, rtol=0)
    steady = costs[2:]  # the first step after a start or a resume makes what the others reuse
    assert len(steady) == 2
    for cost in steady:
        # In its one wait, a phase learns whether the loss is finite.
        assert cost.waits.total() <= cost.phases, cost.waits
        assert cost.kernels <= KERNELS.get(short(recipe), KERNELS_OF_ANY_OTHER)


@every_recipe
@pytest.mark.slow(but=["gan", "gan+critic"])
def test_the_paths_that_only_a_device_takes_give_the_cpus_gradients(recipe, request):
    runs = TinyRuns(recipe, request)
    with simulated() as device:
        assert_agrees_with_the_cpu(runs, "auto", tolerance=1e-3)
    assert device.kernels


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("diffusion", lambda model: model.inpaint(PICTURES, PICTURES[0, 0] > 0.5, repeats=2)),
        ("diffusion", lambda model: model.sample(2, label="red", guidance=2)),
        ("gan", lambda model: model.walk(3, label=["red", "blue"], truncation=0.7)),
    ],
)
def test_other_uses_of_a_model_agree_with_the_cpu(trained, name, use):
    expected = use(impasto.load(trained[name], device="cpu"))
    with simulated():
        found = use(impasto.load(trained[name]))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
