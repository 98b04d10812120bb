"""`import`, on Polyffusion's and FGG's checkpoints of any size."""

import json
import sys
import types
from collections import defaultdict
from typing import Any

import numpy as np
import pytest
import torch
from support import foreign
from support.foreign import (
    assert_close,
    assert_saving_makes_no_difference,
    fine_tuned,
    imported,
    refusal,
    save,
)

import impasto
from impasto import Condition
from impasto.data.midi.rolls import lengths


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def with_texture_encoder(weights, encoder):
    return weights | {f"txt_enc.{name}": tensor for name, tensor in encoder.state_dict().items()}


@pytest.mark.slow
def test_polyffusion_with_the_texture_encoder_of_polydis(tmp_path):
    encoder = foreign.Polydis().requires_grad_(False)
    weights = with_texture_encoder(foreign.roll_unet(context=12), encoder)
    model = imported(save({"model": weights}, tmp_path / "weights.pt"), heads=2)
    assert (model.spec.roll.given, model.config.network.config.heads) == (("texture",), 2)
    rolls = (torch.rand(1, 2, 128, 128) < 0.05).float()
    pieces = torch.from_numpy(lengths(rolls.numpy() > 0.5)).float().view(4, 32, 128)
    towards, _ = model.conditioner.pair({"texture": rolls}, 1)
    assert_close(towards.sequence, encoder(pieces).view(1, 1, 12))


def write_polyffusion(folder, context, **params):
    save({"model": foreign.roll_unet(context=context), "step": 7}, folder / "chkpts" / "weights.pt")
    (folder / "params.json").write_text(
        json.dumps({"n_heads": 2, "img_h": 16, "img_w": 24} | params)
    )
    return folder


def test_polyffusion_without_an_encoder_or_without_a_condition(tmp_path):
    raw = imported(write_polyffusion(tmp_path, 4 * 36))
    chords = torch.rand(1, 16, 36)
    towards, away = raw.conditioner.pair({"chords": chords}, 1)
    assert torch.equal(towards.sequence, chords[:, ::4].reshape(1, 1, -1))

    (tmp_path / "params.json").write_text('{"n_heads": 2, "cond_mode": "uncond"}')
    free, inputs = imported(tmp_path), (torch.randn(1, 2, 16, 24), torch.tensor([90]), 1, 1)
    assert free.spec.roll.given == ()
    assert_close(free.denoiser.output(*inputs, Condition()), raw.denoiser.output(*inputs, away))

    by_texture = imported(write_polyffusion(tmp_path, 24))
    towards, _ = by_texture.conditioner.pair({"texture": torch.zeros(1, 2, 16, 24)}, 1)
    assert towards.sequence.shape == (1, 16, 24)


@pytest.mark.slow
def test_the_combined_fgg_of_another_depth(tmp_path):
    weights = foreign.roll_unet(4, multipliers=(1, 2, 1, 1), blocks=3, attending=(1, 3))
    model = imported(save({"model": weights}, tmp_path / "weights.pt"))
    network = model.config.network.config
    assert (network.multipliers, network.blocks, network.attention_levels) == (
        (1, 2, 1, 1),
        3,
        (1, 3),
    )
    assert model.spec.roll.given == ("chords", "rhythm")
    assert (model.process.timesteps, model.process.betas) == (200, (0.001, 0.02))


def test_lightnings_pickled_settings_are_passed_over(tmp_path, monkeypatch):
    settings = type("DictConfig", (), {"__module__": "omegaconf.dictconfig"})()
    vars(settings).update(ref_type=Any, object_type=dict, key_type=int, cache=defaultdict(dict))
    weights = {f"model.{name}": tensor for name, tensor in foreign.roll_unet(6).items()}
    content = {"state_dict": weights, "global_step": 12, "hyper_parameters": {"params": settings}}
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "omegaconf", types.ModuleType("omegaconf"))
        patch.setitem(
            sys.modules, "omegaconf.dictconfig", types.SimpleNamespace(DictConfig=type(settings))
        )
        save(content | {"score": np.float64(0.5)}, tmp_path / "run" / "chkpts" / "last.ckpt")
    assert (
        impasto.info(impasto.import_checkpoint(tmp_path / "run", out=tmp_path / "a"))["step"] == 12
    )


@pytest.mark.slow
def test_a_prefix_a_gpu_and_the_order_make_no_difference(tmp_path):
    assert_saving_makes_no_difference(tmp_path, foreign.roll_unet(4), lambda w: {"model": w})


def test_a_model_of_music_samples_and_trains_on(cli, tmp_path, songs):
    out = impasto.import_checkpoint(write_polyffusion(tmp_path, 144), out=tmp_path / "model")
    assert impasto.info(out)["step"] == 7
    assert (
        cli(
            "sample", out, "--out", tmp_path / "drawn", "-n", 1, "--chords", "C", "--steps", 2
        ).status
        == 0
    )
    recipe, _ = fine_tuned(out, songs, {"model.sampling.steps": 2, "data.pitches": [48, 71]})
    assert_close(
        recipe.model.denoiser.network.stem.weight, impasto.load(out).denoiser.network.stem.weight
    )


def test_what_does_not_fit_is_refused(cli, tmp_path):
    path = save({"model": foreign.roll_unet(context=7)}, tmp_path / "file.pt")
    assert "Give --heads" in refusal(cli, path)
    assert "codes of width 7, but holds no encoder" in refusal(cli, path, "--heads", 2)
    assert "heads=0 is not possible" in refusal(cli, path, "--heads", 0)
    assert "say channels: 64" in refusal(cli, write_polyffusion(tmp_path / "run", 144, channels=64))
