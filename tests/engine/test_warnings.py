"""Each warning, on a run that really has its fault. test_every_recipe.py has the healthy runs."""

import time
from unittest import mock

import pytest
import torch
from support.pictures import write_noise
from support.runs import after_each_step, stopped_at
from support.tiny import train_tiny

import impasto
from impasto.engine import health_checks
from impasto.evaluation.health import overfitting

LONG = {"train.steps": 260, "log.every": 20, "validation.every": 20, "preview.every": None}
PLAIN_GAN = LONG | {"d_steps": 1, "r1.weight": 0, "augment": [], "data.holdout": 0.3}


def assert_told(run, capsys, fault, remedy):
    """Once on the terminal; and in `info` and the report."""
    (line,) = (line for line in capsys.readouterr().err.splitlines() if fault in line)
    assert remedy in line
    assert any(fault in text for text in impasto.info(run)["warnings"])
    assert fault in (run.path / "report.html").read_text()


@pytest.fixture
def noise(tmp_path):
    for index in range(10):
        write_noise(tmp_path / "noise" / f"{index}.png")
    return tmp_path / "noise"


def test_a_collapsed_codebook(shapes, tmp_path, capsys):
    with after_each_step(lambda learner: learner.recipe.model.codebook(0)[1:].fill_(1e3)):
        run = train_tiny("vqvae", shapes, tmp_path, {"validation.every": 2})
    assert_told(run, capsys, "level 0 has collapsed", "learning rate")
    impasto.resume(run, settings={"train.steps": 40})
    assert not impasto.info(run)["warnings"]
    assert "From step 2 to" in (run.path / "report.html").read_text()


class Constant(torch.nn.Module):
    """A generator that ignores its noise."""

    def __init__(self, config, *, noise_width, shape, condition):
        super().__init__()
        self.picture = torch.nn.Parameter(torch.zeros(shape))

    def forward(self, noise, condition):
        return self.picture.tanh().expand(len(noise), -1, -1, -1)


@pytest.mark.slow
def test_mode_collapse(shapes, tmp_path, capsys):
    run = train_tiny("gan", shapes, tmp_path, PLAIN_GAN | {"model.network": Constant})
    assert_told(run, capsys, "mode collapse", "optimizers.generator.lr")


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["gan", "cut"])
def test_a_discriminator_that_has_won(shapes, tmp_path, capsys, recipe):
    settings = (PLAIN_GAN | {"discriminator.spectral_norm": False} if recipe == "gan" else LONG) | {
        "train.steps": 320
    }
    settings |= {"optimizers.generator.lr": 1e-12, "optimizers.discriminator.lr": 5e-3}
    settings |= (
        {} if recipe == "gan" else {"loss": "sgan", "weights.identity": 0, "contrast.mirror": False}
    )
    run = train_tiny(recipe, shapes, tmp_path, settings)
    assert_told(run, capsys, "the discriminator has won", "optimizers.discriminator.lr")


@pytest.mark.slow
def test_a_discriminator_that_knows_its_data_by_heart(noise, tmp_path, capsys):
    """The generator draws such noise as the data is, so only a memory can tell them apart."""

    def draw(model, noise, given):
        return 2 * noise.uniform(3, 8, 8) - 1 + 0 * next(model.parameters()).sum()

    with mock.patch("impasto.models.gan.model.Gan.draw", draw):
        run = train_tiny("gan", noise, tmp_path / "run", PLAIN_GAN | {"train.steps": 320})
    assert_told(run, capsys, "by heart", "augment")


@pytest.mark.slow
def test_overfitting_and_copying(noise, tmp_path, capsys):
    settings = LONG | {"train.steps": 300, "validation.every": 10, "data.holdout": 0.3}
    settings |= {"evaluation": {"metrics": "copies", "samples": 16, "every": 300}}
    settings |= {"model.network.width": 32, "model.sampling.steps": 10}
    run = train_tiny("diffusion", noise, tmp_path / "run", settings)
    assert "are copies of training images" in impasto.info(run)["warnings"][-1]
    assert_told(run, capsys, "overfitting:", "RUN/best")


@pytest.mark.parametrize(
    ("training", "held_out", "epochs", "warns"),
    [
        pytest.param([0.13], [2.0], 300, True, id="at the only validation"),
        pytest.param([0.14, 0.12], [2.04, 1.9], 300, True, id="with no rise after it"),
        pytest.param([0.27, 0.14, 0.15], [0.29, 0.22, 0.19], 300, False, id="healthy"),
        pytest.param([0.05, 0.05], [0.7, 0.3], 300, False, id="a lagging average"),
        pytest.param([0.05, 0.05], [0.3, 0.3], 2, False, id="harder held-out data"),
        pytest.param([0.002, 0.001], [0.01, 0.01], 300, False, id="both solved"),
    ],
)
def test_overfitting_before_the_first_validation(training, held_out, epochs, warns):
    rows = [{"step": 10, "epoch": 1, "main/loss": 1.0}] + [
        {"step": 200 * n, "epoch": epochs * n, "main/loss": own, "validation/loss": other}
        for n, (own, other) in enumerate(zip(training, held_out, strict=True), 1)
    ]
    assert ("overfitting" in overfitting(rows, "loss", "add dropout")) == warns


class Images(torch.utils.data.Dataset):
    def __init__(self, *, seconds=0.0, spoiled=False):
        self.seconds, self.spoiled = seconds, spoiled

    def __len__(self):
        return 16

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return torch.rand(3, 8, 8) * (torch.nan if self.spoiled and index == 3 else 1)


@pytest.mark.slow
def test_repeated_skipped_steps(tmp_path, capsys):
    settings = {"train.steps": 50, "data.holdout": 0, "train.max_skipped": 100}
    with stopped_at(48):
        train_tiny("diffusion", Images(spoiled=True), tmp_path, settings)
    assert_told(impasto.Run(tmp_path), capsys, "steps were skipped", "train.precision=fp32")


@pytest.mark.parametrize("seconds", [0, 0.5])
def test_a_loader_that_starves_the_device(tmp_path, capsys, monkeypatch, seconds):
    """On a clock of its own, where a step takes five seconds, and an item none or a half."""
    now = [0.0]
    monkeypatch.setattr(health_checks, "_SECONDS_TO_TIME_THE_LOADER", 10)
    monkeypatch.setattr("impasto.engine.stopwatch.Stopwatch.seconds", lambda _: now[0])
    monkeypatch.setattr(f"{__name__}.time", mock.Mock(sleep=lambda s: now.append(now.pop() + s)))
    with after_each_step(lambda _: now.append(now.pop() + 5)):
        run = train_tiny("diffusion", Images(seconds=seconds), tmp_path)
    if seconds:
        assert_told(run, capsys, "waits for data 44% of the time", "train.workers")
    else:
        assert not impasto.info(run)["warnings"]
