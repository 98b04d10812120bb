"""The GAN on images with classes: what it learns, its phases, and that each option acts."""

import pytest
import torch
from support.learning import assert_draws_the_squares, assert_only_overfits
from support.runs import final_state, rows_of
from support.tiny import train_tiny

import impasto
from impasto import ConditionSpec, UserError
from impasto.models.gan.generator import Generator


@pytest.mark.slow
def test_a_gan_learns_its_classes(shapes, tmp_path):
    settings = {"train.steps": 700, "log.every": 100, "d_steps": 1, "augment": [], "r1.every": 16}
    run = train_tiny("gan", shapes, tmp_path, settings)
    assert_draws_the_squares(impasto.load(run))
    assert_only_overfits(run)


@pytest.mark.parametrize("option", [{"truncation": 0.5}, {"seed": 1}, {"label": "red"}], ids=str)
def test_each_sampling_option_acts(trained, option):
    model = impasto.load(trained["gan"])
    assert not torch.equal(model.sample(2, **option), model.sample(2))


ACTING = {
    "model.network.blocks": 1,
    "model.network.patch": 1,
    "model.network.norm": "none",
    "model.noise_width": 3,
    "model.conditioner.width": 5,
    "discriminator.blocks": 1,
    "discriminator.patch": 1,
    "discriminator.spectral_norm": False,
    "discriminator.variety_group": 2,
    "r1.weight": 0,
    "r1.every": 2,
    "loss": "hingegan",
    "d_steps": 1,
    "augment": [],
    "mismatch": 1,
}


@pytest.mark.slow(but=["r1.weight", "augment", "mismatch"])
@pytest.mark.parametrize("key", ACTING)
def test_each_setting_changes_the_samples(shapes, trained, tmp_path, key):
    run = train_tiny("gan", shapes, tmp_path, {key: ACTING[key], "preview.every": None})
    assert not torch.equal(*(impasto.load(own).sample(2) for own in (run, trained["gan"])))


def test_the_gans_phases_keep_their_cadence_and_the_average_follows_the_generator(shapes, tmp_path):
    rows = rows_of(train_tiny("gan", shapes, tmp_path, {"log.every": 1, "checkpoint.every": 1}))
    steps = {
        phase: [row["step"] for row in rows if f"{phase}/loss" in row]
        for phase in ("generator", "discriminator", "r1_penalty")
    }
    assert steps == {
        "generator": [2, 4, 6, 8],
        "discriminator": [*range(1, 9)],
        "r1_penalty": [3, 6],
    }
    (tmp_path / "checkpoints" / "step-00000008.safetensors").unlink()
    seventh = final_state(tmp_path)
    (tmp_path / "checkpoints" / "step-00000007.safetensors").unlink()
    sixth = final_state(tmp_path)
    averages = [key for key in sixth if "/ema/" in key]
    assert averages
    assert all(torch.equal(sixth[key], seventh[key]) for key in averages)
    assert any(not torch.equal(sixth[key], seventh[key]) for key in sixth if key.endswith(".u"))


def test_the_lazy_penalty_is_weighted_by_its_interval(shapes, tmp_path):
    def first_penalty(every, weight):
        settings = {"r1": {"every": every, "weight": weight}, "r1.every": every, "train.steps": 4}
        frozen = {f"optimizers.{g}.lr": 1e-30 for g in ("generator", "discriminator")}
        settings |= frozen | {"log.every": 1, "discriminator.spectral_norm": False}
        return rows_of(train_tiny("gan", shapes, tmp_path / str(every), settings))[-1][
            "r1_penalty/r1"
        ]

    assert first_penalty(4, 0.5) == pytest.approx(first_penalty(2, 1), rel=1e-4)


def test_a_condition_that_the_generator_cannot_take_fails_when_it_is_built():
    with pytest.raises(UserError, match="cannot take a grid"):
        Generator(
            Generator.Config(), noise_width=2, shape=(3, 8, 8), condition=ConditionSpec(grid=1)
        )
