"""Diffusion that draws what a prompt says."""

import shutil

import pytest
import torch
from support.learning import assert_follows_the_colour_word, colours_of
from support.networks import write_encoder
from support.tiny import train_tiny

import impasto
from impasto import UserError


@pytest.fixture(scope="module")
def learned(captioned, tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    settings = {"train.batch_size": 16, "log.every": 100, "data.margin": 0}
    settings |= {"train.steps": 300, "model.sampling.steps": 8}
    return train_tiny("diffusion+text", captioned, folder / "run", settings).path


@pytest.mark.slow
def test_with_the_noise_fixed_the_colour_word_decides_the_colour(learned):
    assert_follows_the_colour_word(impasto.load(learned))


@pytest.mark.slow
def test_a_negative_prompt_steers_away(learned):
    model = impasto.load(learned)
    reds = [
        model.sample(30, prompt="a square", negative_prompt=negative, guidance=3)[:, 0].mean()
        for negative in ("a red square", "a blue square")
    ]
    assert reds[0] < 0.8 * reds[1]


@pytest.mark.slow
def test_inpainting_follows_a_prompt(learned):
    model, mask = impasto.load(learned), torch.ones(8, 8)
    mask[0, 0] = 0
    images = model.inpaint(torch.zeros(8, 3, 8, 8), mask, prompt="a green bar")
    assert (colours_of(images) == 1).sum() >= 6


@pytest.mark.slow
def test_fine_tuning_keeps_the_encoder_and_what_was_learned(learned, captioned, tmp_path):
    folder = shutil.copytree(captioned, tmp_path / "data")
    for path in folder.glob("*.txt"):
        path.write_text(path.read_text().replace("a ", "a nice "))
    settings = {"train.init": learned, "train.steps": 2, "optimizers.main.lr": 1e-6}
    model = impasto.load(
        impasto.train("diffusion", folder, out=tmp_path / "run", settings=settings)
    )
    assert (colours_of(model.sample(8, prompt="a blue bar")) == 2).sum() >= 6
    settings["text.encoder"] = write_encoder(tmp_path / "other", seed=1)
    with pytest.raises(UserError, match="other sentence vectors"):
        impasto.train("diffusion", folder, out=tmp_path / "refused", settings=settings)


@pytest.fixture(scope="module")
def prompted(captioned, tmp_path_factory):
    return train_tiny("diffusion+text", captioned, tmp_path_factory.mktemp("prompted")).path


def test_a_negative_prompt_acts_through_guidance(prompted):
    model = impasto.load(prompted)
    assert not torch.equal(
        *(model.sample(1, prompt="a bar", negative_prompt=n, guidance=3) for n in ("red", "blue"))
    )
    with pytest.raises(UserError, match="does nothing"):
        model.sample(prompt="a bar", negative_prompt="red", guidance=1)


def test_diffusion_attends_to_words_and_ignores_padding(prompted):
    model = impasto.load(prompted)
    together = model.sample(2, prompt=["a red bar", "one blue square on black on black"])
    torch.testing.assert_close(
        together[0], model.sample(1, prompt="a red bar")[0], atol=1e-4, rtol=0
    )
    unguided = [model.sample(2, prompt=text, guidance=0) for text in ("a red bar", "blue")]
    torch.testing.assert_close(*unguided, atol=1e-4, rtol=0)
    # How much a word counts is learned, but that it counts, and that padding does not, is exact.
    text = model.request(prompt=["a red bar", "one blue square on black on black"])
    words = text["words"].requires_grad_()
    x, time = torch.randn(2, 3, 8, 8), torch.full((2,), 900.0)
    model.network(x, time, model.conditioner(text)).square().sum().backward()
    assert not text["mask"].all()
    assert torch.equal(words.grad.abs().amax(2) > 0, text["mask"])


@pytest.mark.slow
def test_latent_diffusion_takes_text(captioned, tokenizer, tmp_path):
    settings = {"tokenizer": str(tokenizer), "model.network.patch": 1, "train.steps": 30}
    model = impasto.load(train_tiny("diffusion+text", captioned, tmp_path, settings))
    assert not torch.equal(
        *(model.sample(8, prompt=f"a {colour} bar") for colour in ("red", "blue"))
    )


def test_max_words_cuts_the_words_but_not_the_sentence(captioned, tmp_path, capsys):
    model = impasto.load(train_tiny("diffusion+text", captioned, tmp_path, {"text.max_words": 3}))
    assert "12 captions have over text.max_words=3" in capsys.readouterr().err
    text = model.request(prompt=["a nice red bar", "a nice blue bar"])
    assert text["mask"].tolist() == [[True] * 3] * 2
    assert not torch.equal(*text["sentence"])
