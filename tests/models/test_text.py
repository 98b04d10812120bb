"""Text encoders, and models that draw what a prompt says."""

import json
import shutil
from unittest import mock

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from support import COLOURS, assert_same_bits, stopped_at, train_tiny, write_encoder
from torch.nn.functional import normalize

import impasto
from impasto import UserError
from impasto.core.text import DEFAULT_ENCODER
from impasto.nn.text_encoder import TextEncoder

TEXTS = ["a red square on black", "blue", "a green bar"]


@torch.no_grad()
def padded_states(folder):
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(
        TEXTS, padding=True, return_tensors="pt"
    )
    return transformers.AutoModel.from_pretrained(folder)(**inputs)[0], inputs["attention_mask"]


def sentences(encoder):
    return torch.stack([sentence for sentence, _ in encoder(TEXTS)])


@pytest.mark.parametrize(
    ("pooling", "modes"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, ["cls"]),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}, ["max", "mean"]),
        ({"pooling_mode_lasttoken": True}, ["last"]),
        ({"pooling_mode": "weightedmean"}, ["weighted"]),
        (None, ["mean"]),
    ],
)
def test_the_pooling_is_the_one_that_the_files_ask_for(tmp_path, pooling, modes):
    states, mask = padded_states(write_encoder(tmp_path, pooling=pooling))
    ramp = mask * torch.arange(1, mask.shape[1] + 1)
    pooled = {
        "cls": states[:, 0],
        "max": states.masked_fill(mask[:, :, None] == 0, -1e9).amax(1),
        "mean": (states * mask[:, :, None]).sum(1) / mask.sum(1, keepdim=True),
        "last": states[range(3), mask.sum(1) - 1],
        "weighted": (states * ramp[:, :, None]).sum(1) / ramp.sum(1, keepdim=True),
    }
    expected = torch.cat([pooled[mode] for mode in modes], 1)
    expected = normalize(expected) if pooling else expected
    torch.testing.assert_close(sentences(TextEncoder(str(tmp_path))), expected)


def test_a_dense_module_is_applied_and_an_unknown_one_refused(encoder, tmp_path):
    folder = shutil.copytree(encoder, tmp_path / "encoder")
    (folder / "3_Dense").mkdir()
    weight, modules = torch.randn(5, 32), json.loads((folder / "modules.json").read_text())
    save_file({"linear.weight": weight}, folder / "3_Dense" / "model.safetensors")
    (folder / "3_Dense" / "config.json").write_text('{"activation_function": "torch.nn.Tanh"}')
    (folder / "modules.json").write_text(
        json.dumps([*modules, {"type": "Dense", "path": "3_Dense"}])
    )
    expected = (sentences(TextEncoder(str(encoder))) @ weight.T).tanh()
    torch.testing.assert_close(sentences(TextEncoder(str(folder))), expected)
    (folder / "modules.json").write_text(json.dumps([*modules, {"type": "own.Code", "path": ""}]))
    with pytest.raises(UserError, match="has a Code module"):
        TextEncoder(str(folder))


def test_the_default_encoder_knows_meanings_and_is_recorded(captioned, tmp_path):
    try:
        encoder = TextEncoder(DEFAULT_ENCODER)
    except UserError:
        pytest.skip("the default encoder is neither cached nor within reach")
    texts = ["a puppy", "a small dog", "a tax return"]
    puppy, dog, tax = (sentence for sentence, _ in encoder(texts))
    assert puppy.norm().item() == pytest.approx(1, 1e-5)
    assert puppy @ dog > 0.6 > 0.3 > puppy @ tax
    text = impasto.info(train_tiny("gan", captioned, tmp_path))["text"]
    assert (text["encoder"], len(text["revision"]), text["width"]) == (DEFAULT_ENCODER, 40, 384)


def test_without_a_network_it_says_what_to_do(captioned, tmp_path):
    offline = huggingface_hub.errors.LocalEntryNotFoundError("no connection")
    with (
        mock.patch("huggingface_hub.snapshot_download", side_effect=offline),
        pytest.raises(UserError, match=r"all-MiniLM-L6-v2.*Without a network.*hf download"),
    ):
        train_tiny("gan", captioned, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_encoder_may_move_but_not_change(cli, captioned, encoder, cache, tmp_path):
    own = {"text.encoder": str(shutil.copytree(encoder, tmp_path / "own"))}
    straight = train_tiny("gan+text", captioned, tmp_path / "straight", own)
    with stopped_at(3):
        train_tiny("gan+text", captioned, tmp_path / "resumed", own)
    before = impasto.load(straight).sample(2, prompt="a red bar")
    shutil.rmtree(tmp_path / "own")
    shutil.rmtree(cache)
    other = write_encoder(tmp_path / "other", seed=1, pooling={"pooling_mode": "mean"})

    assert "--text-encoder" in cli("sample", straight, "--out", tmp_path / "out").err
    with pytest.raises(UserError, match="other vectors"):
        impasto.load(straight, text_encoder=other)
    assert torch.equal(
        impasto.load(straight, text_encoder=encoder).sample(2, prompt="a red bar"), before
    )
    with pytest.raises(UserError, match="other vectors"):
        impasto.resume(tmp_path / "resumed", settings={"text.encoder": other})
    resumed = impasto.resume(tmp_path / "resumed", settings={"text.encoder": encoder})
    assert_same_bits(straight, resumed)
    assert impasto.info(resumed)["text"]["encoder"] == str(encoder)


LONGER = {
    "gan": {"train.steps": 500, "train.batch_size": 16, "d_steps": 1, "augment": []},
    "diffusion": {"train.steps": 300, "train.batch_size": 16, "model.sampling.steps": 8},
    "prior": {"train.steps": 300, "train.batch_size": 16, "optimizers.main.lr": 0.01},
}


@pytest.fixture(scope="module")
def learned(captioned, tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")

    def run(recipe):
        longer = {"train.steps": 150, "crop": None, "model.quantizer.codes": 32}
        codes = recipe == "prior" and train_tiny("vqvae", captioned, folder / "codes", longer)
        settings = LONGER[recipe] | {"log.every": 100, "data.margin": 0}
        return train_tiny(f"{recipe}+text", captioned, folder / recipe, settings, codes)

    return run


def colours_of(images):
    return images.mean((2, 3)).argmax(1)


@pytest.mark.parametrize("recipe", LONGER)
@pytest.mark.parametrize("wording", ["a {} square", "nice picture of a {} bar"])
def test_with_the_noise_fixed_the_colour_word_decides_the_colour(learned, recipe, wording):
    model = impasto.load(learned(recipe))
    for channel, colour in enumerate(COLOURS):
        images = model.sample(20, prompt=wording.format(colour), seed=3)
        assert (colours_of(images) == channel).float().mean() >= 0.85, colour
    assert model.sample(20, prompt="a red square").std(0).mean() > 0.02


def test_a_negative_prompt_steers_away(learned):
    model = impasto.load(learned("diffusion"))
    reds = [
        model.sample(30, prompt="a square", negative_prompt=negative, guidance=3)[:, 0].mean()
        for negative in ("a red square", "a blue square")
    ]
    assert reds[0] < 0.7 * reds[1]
    with pytest.raises(UserError, match="does nothing"):
        model.sample(prompt="a bar", negative_prompt="red", guidance=1)


def test_diffusion_attends_to_words_and_ignores_padding(learned):
    model = impasto.load(learned("diffusion"))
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


def test_inpainting_follows_a_prompt(learned):
    model, mask = impasto.load(learned("diffusion")), torch.ones(8, 8)
    mask[0, 0] = 0
    images = model.inpaint(torch.zeros(8, 3, 8, 8), mask, prompt="a green bar")
    assert colours_of(images).tolist() == [1] * 8


def test_latent_diffusion_takes_text(captioned, tokenizer, tmp_path):
    settings = {"tokenizer": str(tokenizer), "model.network.patch": 1, "train.steps": 30}
    model = impasto.load(train_tiny("diffusion+text", captioned, tmp_path, settings))
    assert not torch.equal(
        *(model.sample(8, prompt=f"a {colour} bar") for colour in ("red", "blue"))
    )


def test_prompts_come_from_flags_or_a_file_and_are_listed(cli, learned, tmp_path):
    run, prompts = learned("gan"), ["a red bar", "<b>ünseen</b> $(words)", "a blue bar"]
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
def test_a_bad_request_writes_nothing(cli, learned, tmp_path, words, message):
    outcome = cli("sample", learned("gan"), "--out", tmp_path / "out", *words)
    assert (outcome.status, message in outcome.err) == (2, True)
    assert not (tmp_path / "out").exists()


def test_a_model_without_captions_refuses_a_prompt(cli, trained, tmp_path):
    assert "Use a label" in cli("sample", trained["gan"], "--out", tmp_path, "--prompt", "a").err


def test_a_walk_starts_and_ends_at_the_samples(cli, learned, trained, tmp_path):
    model, prompts = impasto.load(run := learned("gan")), ["a red bar", "a blue bar"]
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
    assert "Use a gan" in cli("walk", trained["diffusion"], "--out", tmp_path / "x.png").err


def test_fine_tuning_keeps_the_encoder_and_what_was_learned(learned, captioned, tmp_path):
    folder = shutil.copytree(captioned, tmp_path / "data")
    for path in folder.glob("*.txt"):
        path.write_text(path.read_text().replace("a ", "a nice "))
    settings = {"train.init": learned("diffusion"), "train.steps": 2, "optimizers.main.lr": 1e-6}
    model = impasto.load(
        impasto.train("diffusion", folder, out=tmp_path / "run", settings=settings)
    )
    assert colours_of(model.sample(8, prompt="a blue bar")).tolist() == [2] * 8
    settings["text.encoder"] = write_encoder(tmp_path / "other", seed=1)
    with pytest.raises(UserError, match="other sentence vectors"):
        impasto.train("diffusion", folder, out=tmp_path / "refused", settings=settings)


def test_a_model_of_classes_can_be_fine_tuned_on_captions(trained, captioned, encoder, tmp_path):
    settings = {"train.init": trained["gan"], "train.steps": 2, "text.encoder": encoder}
    model = impasto.load(impasto.train("gan", captioned, out=tmp_path, settings=settings))
    source = impasto.load(trained["gan"])
    torch.testing.assert_close(
        model.network.out.weight, source.network.out.weight, atol=0.01, rtol=0
    )


def test_max_words_cuts_the_words_but_not_the_sentence(captioned, tmp_path, capsys):
    model = impasto.load(train_tiny("diffusion+text", captioned, tmp_path, {"text.max_words": 3}))
    assert "12 captions have over text.max_words=3" in capsys.readouterr().err
    text = model.request(prompt=["a nice red bar", "a nice blue bar"])
    assert text["mask"].tolist() == [[True] * 3] * 2
    assert not torch.equal(*text["sentence"])


def test_a_revision_reaches_the_hub_and_its_commit_is_used_again(captioned, encoder, tmp_path):
    commit = shutil.copytree(encoder, tmp_path / ("c0" * 20))
    settings = {"text.encoder": "some/encoder", "text.revision": "v2"}
    with mock.patch("huggingface_hub.snapshot_download", return_value=str(commit)) as download:
        impasto.load(train_tiny("gan+text", captioned, tmp_path / "run", settings)).sample(1)
    assert [call.kwargs["revision"] for call in download.call_args_list] == ["v2", commit.name]
