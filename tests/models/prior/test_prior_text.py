"""A prior that draws what a prompt says."""

import pytest
from support.learning import assert_follows_the_colour_word
from support.tiny import train_tiny

import impasto


@pytest.fixture(scope="module")
def learned(captioned, tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    settings = {"train.batch_size": 16, "log.every": 100, "data.margin": 0}
    settings |= {"train.steps": 300, "optimizers.main.lr": 0.01}
    longer = {"train.steps": 150, "crop": None, "model.quantizer.codes": 32}
    codes = train_tiny("vqvae", captioned, folder / "codes", longer)
    return train_tiny("prior+text", captioned, folder / "run", settings, codes).path


@pytest.mark.slow
def test_with_the_noise_fixed_the_colour_word_decides_the_colour(learned):
    assert_follows_the_colour_word(impasto.load(learned))
