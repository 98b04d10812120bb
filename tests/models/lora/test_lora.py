"""Adapting a pipeline: its data, its base, and what is stored."""

import json
import shutil
from collections import Counter
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file
from support.exports import assert_holds_none_of
from support.pictures import write_noise
from support.pipelines import tiny_base, write_pipeline
from support.runs import assert_same_bits, rows_of, stopped_at
from support.tiny import train_tiny

import impasto
from impasto import UserError
from impasto.core.specs import Budget, DataSpec
from impasto.data.images.buckets import Buckets, BucketSettings
from impasto.data.kind import DataRequest
from impasto.data.pixels.ragged import bucket_of
from impasto.models.lora.base import Base
from impasto.models.lora.model import Lora
from impasto.models.lora.recipe import LoraRecipe
from impasto.storage.model_folder import save_model

SIZES = {"wide": (40, 160), "tall": (90, 30), "square": (20, 20)}
SPEC = DataSpec(channels=3, height=8, width=8)


@pytest.fixture
def mixed(tmp_path):
    for name, size in SIZES.items():
        for number in range(5):
            write_noise(tmp_path / "my_cats" / f"{name}{number}.png", size)
    return tmp_path / "my_cats"


def adapt(data, out, settings=()):
    brief = {"base": "sd1", "train.steps": 2, "train.batch_size": 2, "preview.every": None}
    return train_tiny("lora", data, out, brief | dict(settings))


@given(st.integers(100, 5000), st.floats(1 / 3, 3))
def test_a_bucket_keeps_the_shape_and_nearly_fills_the_area(height, aspect):
    rows, columns = bucket_of((height, round(height * aspect)), 512**2, 64)
    assert rows % 64 == columns % 64 == 0
    assert 0.9 * 512**2 < rows * columns <= 512**2
    assert abs(np.log(columns / rows / aspect)) < 0.23


def test_an_epoch_has_each_picture_once_in_runs_of_one_shape_however_it_is_cut(mixed):
    request = DataRequest((str(mixed),), BucketSettings(size=16, step=4, holdout=0))
    data = Buckets.prepare(request).open(request).train
    assert Counter(data.sizes) == {(8, 32): 5, (32, 8): 5, (16, 16): 5}
    indices, seeds = data.order(3, range(45))
    for epoch in indices.reshape(3, 15):
        assert sorted(epoch) == list(range(15))
        assert all(len({data.sizes[i] for i in run}) == 1 for run in epoch.reshape(3, 5))
    cut = [data.order(3, range(start, min(45, start + 4))) for start in range(0, 45, 4)]
    assert np.array_equal(np.concatenate([part[0] for part in cut]), indices)
    assert np.array_equal(np.concatenate([part[1] for part in cut]), seeds)


def test_pictures_train_in_their_shapes_and_resume_with_neither_files_nor_encoders(
    mixed, tmp_path, capsys
):
    settings = {"data.size": 16, "data.flip": True, "train.batch_size": 6}
    straight = adapt(mixed, tmp_path / "straight", settings)
    said = capsys.readouterr().err
    assert 'prompt="a picture of my cats"' in said
    assert "8x32" in said
    with stopped_at(1):
        adapt(mixed, tmp_path / "run", settings)
    shutil.rmtree(mixed)
    with mock.patch.object(Base, "visiting", side_effect=AssertionError):
        assert_same_bits(straight, impasto.resume(tmp_path / "run"))


def test_nothing_of_the_base_is_stored_or_changed(shapes, tmp_path):
    run = adapt(shapes, tmp_path / "run")
    assert all(".lora_" in key for key in load_file(run.path / "model" / "model.safetensors"))
    for key in load_file(max((run.path / "checkpoints").iterdir())):
        assert "conv_in" not in key
        assert "base_layer" not in key
    model = impasto.load(run)
    assert not torch.equal(model.sample(1), model.sample(1, lora_scale=0))
    assert impasto.info(run)["parameters"] < 5000


def test_a_base_may_move_but_not_change(shapes, tmp_path, cli):
    base = shutil.copytree(tiny_base("sd1"), tmp_path / "base")
    with stopped_at(1):
        adapt(shapes, tmp_path / "run", {"base": str(base)})
    before = impasto.load(tmp_path / "run").sample(1)
    moved, other = (
        base.rename(tmp_path / "moved"),
        write_pipeline(tmp_path / "other", "sd1", seed=1),
    )
    assert "--base FOLDER" in cli("sample", tmp_path / "run", "--out", tmp_path / "a").err
    assert (
        cli("sample", tmp_path / "run", "--out", tmp_path / "a", "--base", moved, "-n", 1).status
        == 0
    )
    assert torch.equal(impasto.load(tmp_path / "run", base=moved).sample(1), before)
    with pytest.raises(UserError, match="has other weights"):
        impasto.load(tmp_path / "run", base=other)
    with pytest.raises(UserError, match="has other weights"):
        impasto.resume(tmp_path / "run", settings={"base": str(other)})
    assert impasto.resume(tmp_path / "run", settings={"base": str(moved)}).step == 2


def test_the_same_command_resumes_with_a_relative_base(shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tiny_base("ddpm").parent)
    settings = {"base": tiny_base("ddpm").name}
    with stopped_at(1):
        adapt(shapes, tmp_path / "run", settings)
    adapt(shapes, tmp_path / "run", settings)
    assert "Changed settings" not in capsys.readouterr().err
    monkeypatch.chdir(tmp_path)
    assert impasto.load("run").sample(1).shape == (1, 3, 8, 8)


def test_captions_serve_sampling_steering_and_scores(captioned, tmp_path):
    captioned = shutil.copytree(captioned, tmp_path / "data")
    for path in sorted(captioned.glob("*.txt"))[::2]:  # so that batches mix texts of two lengths
        path.write_text(f"{path.read_text().splitlines()[0]} " * 4)
    run = adapt(captioned, tmp_path / "run", {"data.holdout": 0.3, "preview.every": 2})
    model = impasto.load(run)
    assert not torch.equal(*(model.sample(1, prompt=text) for text in ("a red bar", "blue")))
    wide = Image.new("RGB", (80, 20), "red")
    assert model.sample(1, image=wide, size=None).shape == (1, 3, 4, 16)
    assert model.walk(3, prompt=["red", "blue"], size="8x4", loop=True).shape == (3, 3, 8, 4)
    mask = torch.arange(8.0).expand(8, 8) >= 4
    assert not model.inpaint(torch.zeros(1, 3, 8, 8), mask, prompt="red", repeats=1)[..., :4].any()
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten())
    scores = impasto.evaluate(run, captioned, n=4, backbone=backbone, side=8, steps=1)["metrics"]
    assert {"kernel_distance", "caption_match", "copies"} <= scores.keys()
    with pytest.raises(UserError, match="have captions"):
        adapt(captioned, tmp_path / "both", {"prompt": "a shape"})
    one = adapt(
        captioned, tmp_path / "one", {"prompt": "a shape", "condition": "none", "train.steps": 1}
    )
    assert impasto.load(one).prompts.texts(None) == ["a shape"]


def test_a_long_text_is_read_to_its_end_whatever_its_company():
    model = Lora(Lora.Config(base=str(tiny_base("xl")), rank=2, guidance=3), SPEC)
    red, blue = ("a bar " * 20 + end for end in ("red", "blue"))
    alone = model.sample(1, prompt=red, steps=2)
    assert not torch.equal(alone, model.sample(1, prompt=blue, steps=2))
    together = model.sample(2, prompt=[red, "red"], steps=2)
    torch.testing.assert_close(together[:1], alone, atol=1e-4, rtol=0)
    short = model.sample(1, prompt="red", steps=2, first=1)
    torch.testing.assert_close(together[1:], short, atol=1e-4, rtol=0)


def test_it_learns_and_goes_on_from_an_earlier_adapter(shapes, tmp_path):
    settings = {"train.steps": 30, "optimizers.main.lr": 2e-2, "validation.every": 5}
    settings |= {"preview.every": None, "log.every": 5}
    run = train_tiny("lora", shapes, tmp_path / "run", settings)
    first, *_, last = (row["validation/loss"] for row in rows_of(run) if "validation/loss" in row)
    assert last < 0.9 * first
    more = {"train.init": str(run.path), "train.steps": 1, "train.device": "cpu"}
    more["preview.every"] = None
    again = impasto.train("lora", shapes, out=tmp_path / "again", settings=more)
    found = (impasto.load(each).sample(2) for each in (run, again))
    torch.testing.assert_close(*found, atol=0.02, rtol=0)


@pytest.mark.slow
def test_in_half_precision_the_adapter_stays_in_float32(shapes, tmp_path):
    model = impasto.load(adapt(shapes, tmp_path / "run", {"model.precision": "bf16"}))
    assert model.unet.conv_in.weight.dtype == torch.bfloat16
    assert {weight.dtype for weight in model.state_dict().values()} == {torch.float32}
    assert model.sample(1).isfinite().all()


def edited(file, **changes):
    def edit(base):
        (base / file).write_text(json.dumps(json.loads((base / file).read_text()) | changes))

    return edit


def pickled(base):
    weights = base / "unet" / "diffusion_pytorch_model.safetensors"
    torch.save(load_file(weights), weights.with_suffix(".bin"))
    weights.unlink()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (pickled, "other formats could run code"),
        (edited("model_index.json", unet=["my_unet", "MyUnet"]), "MyUnet"),
        (edited("unet/config.json", in_channels=9), "in_channels=9"),
        (edited("scheduler/scheduler_config.json", _class_name="EDMEulerScheduler"), "EDM"),
        (lambda base: (base / "model_index.json").unlink(), "no model_index.json"),
        (lambda base: shutil.rmtree(base / "tokenizer"), "no vocabulary"),
        (shutil.rmtree, "no such folder"),
    ],
)
def test_a_base_that_does_not_fit_is_refused_with_the_cause(spoil, message, shapes, tmp_path):
    spoil(base := shutil.copytree(tiny_base("sd1"), tmp_path / "base"))
    with pytest.raises(UserError, match=message):
        adapt(shapes, tmp_path / "run", {"base": str(base)})
    assert not (tmp_path / "run").exists()


def test_without_a_base_it_says_which_to_take(shapes, tmp_path, cli):
    outcome = cli("train", "lora", shapes, "--out", tmp_path / "run")
    assert outcome.status == 2
    assert "base=" in outcome.err


@pytest.mark.parametrize(
    ("pictures", "batch", "steps"), [(5, 1, 500), (20, 4, 500), (40, 4, 1000), (5000, 4, 2000)]
)
def test_stable_diffusion_gets_a_hundred_passes_at_diffusers_rate(pictures, batch, steps):
    settings, budget = {"base": str(tiny_base("sd1"))}, Budget(1e15, "cuda", pictures)
    found = LoraRecipe.defaults(Buckets.example, budget, settings)
    assert (found["train"]["batch_size"], found["train"]["steps"]) == (batch, steps)
    assert found["optimizers"]["main"]["lr"] == 1e-4


def test_xl_is_told_each_pictures_own_size_and_crop(tmp_path):
    for name, size in {"a": (40, 50), "b": (300, 30)}.items():
        (tmp_path / "data").mkdir(exist_ok=True)
        Image.new("RGB", size[::-1], "red").save(tmp_path / "data" / f"{name}.png")
    seen, forward = set(), diffusers_unet().forward

    def watched(unet, *arguments, **inputs):
        if torch.is_grad_enabled() and not arguments[0].is_meta:
            seen.update(map(tuple, inputs["added_cond_kwargs"]["time_ids"].tolist()))
        return forward(unet, *arguments, **inputs)

    settings = {"base": "xl", "data.size": 16, "data.holdout": 0, "train.steps": 1}
    with mock.patch.object(diffusers_unet(), "forward", watched):
        adapt(tmp_path / "data", tmp_path / "run", settings)
    # They are resized to 16x20 and to 80x8, and then cropped about their centres.
    assert seen == {(40, 50, 0, 2, 16, 16), (300, 30, 24, 0, 32, 8)}


def diffusers_unet():
    return pytest.importorskip("diffusers").UNet2DConditionModel


@pytest.mark.parametrize(
    ("kind", "prediction", "version", "is_v2"),
    [
        ("sd1", "epsilon", "sd_v1", "False"),
        ("sd2", "v_prediction", "sd_v2_v", "True"),
        ("xl", "epsilon", "sdxl_base_v1-0", "False"),
    ],
)
def test_an_exported_file_names_its_base_and_trigger(kind, prediction, version, is_v2, tmp_path):
    base = tiny_base(kind, prediction)
    config = Lora.Config(base=str(base), prompt="a zorb teapot", rank=2)
    save_model(Lora(config, SPEC), tmp_path / "model", step=1)
    for format in ("comfyui", "diffusers"):
        out = impasto.export(
            tmp_path / "model", out=tmp_path / format, format=format, samples=False
        )
        with safe_open(next(out.glob("*.safetensors")), "pt") as file:
            found = file.metadata()
        assert (found["ss_base_model_version"], found["ss_v2"]) == (version, is_v2)
        assert found["ss_sd_model_name"] == base.name
        assert found["modelspec.trigger_phrase"] == "a zorb teapot"
        assert_holds_none_of(out, base.parent)


def test_an_export_has_no_caption_and_no_path_and_still_draws(captioned, tmp_path, monkeypatch):
    data = shutil.copytree(captioned, tmp_path / "my_diary")
    run = adapt(data, tmp_path / "run", {"train.steps": 1})
    original, base = impasto.load(run), tiny_base("sd1")
    for format in ("comfyui", "diffusers", "impasto"):
        folder = impasto.export(
            run, out=tmp_path / format, format=format, samples=format == "impasto"
        )
        assert_holds_none_of(folder, "diary", base.parent, *original.spec.text.captions)
    model = impasto.load(folder)
    assert torch.equal(model.sample(1, prompt="red"), original.sample(1, prompt="red"))
    assert model.sample(1, image=torch.zeros(1, 3, 8, 8)).shape == (1, 3, 8, 8)
    with pytest.raises(UserError, match="no default prompt"):
        model.sample(1)
    monkeypatch.setenv("IMPASTO_CACHE", str(tmp_path / "another machine"))
    with pytest.raises(UserError, match="--base"):
        impasto.load(folder)
    assert impasto.load(folder, base=base).config.fingerprint == original.config.fingerprint
