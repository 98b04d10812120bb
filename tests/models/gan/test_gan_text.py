"""A GAN that draws what a prompt says, and its walks."""

import numpy as np
import pytest
import torch
from PIL import Image
from support.learning import assert_follows_the_colour_word
from support.tiny import train_tiny

import impasto


@pytest.fixture(scope="module")
def learned(captioned, tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    settings = {"train.batch_size": 16, "log.every": 100, "data.margin": 0}
    settings |= {"train.steps": 500, "d_steps": 1, "augment": []}
    return train_tiny("gan+text", captioned, folder / "run", settings).path


@pytest.mark.slow
def test_with_the_noise_fixed_the_colour_word_decides_the_colour(learned):
    assert_follows_the_colour_word(impasto.load(learned))


@pytest.fixture(scope="module")
def prompted(captioned, tmp_path_factory):
    return train_tiny("gan+text", captioned, tmp_path_factory.mktemp("prompted")).path


def test_prompts_come_from_flags_or_a_file_and_are_listed(cli, prompted, tmp_path):
    run, prompts = prompted, ["a red bar", "<b>ünseen</b> $(words)", "a blue bar"]
    (tmp_path / "p.txt").write_bytes("\r\n\r\n".join(prompts).encode("utf-16"))
    flags = [word for prompt in prompts for word in ("--prompt", prompt)]
    assert cli("sample", run, "--out", tmp_path / "a", *flags).status == 0
    assert (
        cli("sample", run, "--out", tmp_path / "b", "--prompt-file", tmp_path / "p.txt").status == 0
    )
    assert (tmp_path / "a" / "prompts.txt").read_text("utf-8").splitlines() == prompts * 6
    for name in ("0017.png", "grid.png"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--prompt", " "], "empty"),
        (["--prompt", "a", "--prompt", "b", "-n", "1"], "too few"),
        (["--label", "red"], "Use a prompt"),
        (["--negative-prompt", "red"], "does not take --negative-prompt"),
        (["--prompt-file", "nowhere.txt"], "Cannot read"),
    ],
)
def test_a_bad_request_writes_nothing(cli, prompted, tmp_path, words, message):
    outcome = cli("sample", prompted, "--out", tmp_path / "out", *words)
    assert (outcome.status, message in outcome.err) == (2, True)
    assert not (tmp_path / "out").exists()


def test_a_model_without_captions_refuses_a_prompt(cli, trained, tmp_path):
    assert "Use a label" in cli("sample", trained["gan"], "--out", tmp_path, "--prompt", "a").err


def test_a_walk_starts_and_ends_at_the_samples(cli, prompted, trained, tmp_path):
    model, prompts = impasto.load(run := prompted), ["a red bar", "a blue bar"]
    path = model.walk(9, prompt=prompts, seed=5, truncation=1)
    ends = [model.sample(1, prompt=prompt, seed=5, truncation=1) for prompt in prompts]
    torch.testing.assert_close(path[[0, -1]], torch.cat(ends), atol=1e-4, rtol=0)
    assert path.diff(dim=0).abs().mean((1, 2, 3)).max() < 0.6 * (ends[0] - ends[1]).abs().mean()
    by_noise = model.walk(3, prompt=prompts[0], seed=[5, 6])[-1]
    torch.testing.assert_close(
        by_noise, model.sample(1, prompt=prompts[0], seed=6)[0], atol=1e-4, rtol=0
    )

    flags = "--prompt", prompts[0], "--prompt", prompts[1], "--frames", 5
    for name in ("walk.gif", "walk.png"):
        assert cli("walk", run, "--out", tmp_path / name, *flags).status == 0
    assert Image.open(tmp_path / "walk.gif").n_frames == 8
    assert np.array(Image.open(tmp_path / "walk.png")).shape == (68, 5 * 66 + 2, 3)
    assert cli("walk", trained["gan"], "--out", tmp_path / "classes.png").status == 0
    assert "somewhere to go" in cli("walk", run, "--out", tmp_path / "x.png", "--seed", 1).err


def test_a_model_that_cannot_walk_says_which_can(cli, shapes, tokenizer, tmp_path):
    run = train_tiny("prior", shapes, tmp_path / "run", {"train.steps": 1}, tokenizer)
    assert "or gan" in cli("walk", run.path, "--out", tmp_path / "x.png").err


def test_a_model_of_classes_can_be_fine_tuned_on_captions(trained, captioned, encoder, tmp_path):
    settings = {"train.init": trained["gan"], "train.steps": 2, "text.encoder": encoder}
    model = impasto.load(impasto.train("gan", captioned, out=tmp_path, settings=settings))
    source = impasto.load(trained["gan"])
    torch.testing.assert_close(
        model.network.out.weight, source.network.out.weight, atol=0.01, rtol=0
    )
