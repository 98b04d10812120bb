"""Text encoders, and how a run records, moves and checks its own."""

import json
import shutil
from unittest import mock

import huggingface_hub
import pytest
import torch
from safetensors.torch import save_file
from support.networks import write_encoder
from support.runs import assert_same_bits, stopped_at
from support.tiny import train_tiny
from torch.nn.functional import normalize

import impasto
from impasto import UserError
from impasto.core.text import DEFAULT_ENCODER
from impasto.nn.text_encoder import TextEncoder

TEXTS = ["a red square on black", "blue", "a green bar"]


@torch.no_grad()
def padded_states(folder):
    import transformers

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


@pytest.mark.slow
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


def test_a_revision_reaches_the_hub_and_its_commit_is_used_again(captioned, encoder, tmp_path):
    commit = shutil.copytree(encoder, tmp_path / ("c0" * 20))
    settings = {"text.encoder": "some/encoder", "text.revision": "v2"}
    with mock.patch("huggingface_hub.snapshot_download", return_value=str(commit)) as download:
        impasto.load(train_tiny("gan+text", captioned, tmp_path / "run", settings)).sample(1)
    assert [call.kwargs["revision"] for call in download.call_args_list] == ["v2", commit.name]
