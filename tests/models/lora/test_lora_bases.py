"""Where a base comes from (a stand-in for the hub, or a single file), and what is read of it."""

import hashlib
import json
import os
import re
import shutil
from fnmatch import fnmatch
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.pipelines import tiny_base
from support.tiny import train_tiny

import impasto
from impasto import UserError
from impasto.models.lora import pipeline_files
from impasto.models.lora.base import Base

COMMIT = "c" * 40
BRIEF = {"train.steps": 1, "train.batch_size": 2, "preview.every": None}


class Hub:
    """Stands for `snapshot_download`. Every name is one pipeline, in both precisions."""

    def __init__(self, folder):
        self.remote = shutil.copytree(tiny_base("sd1"), folder / "remote")
        for file in list(self.remote.glob("*/*.safetensors")):
            half = {name: tensor.half() for name, tensor in load_file(file).items()}
            save_file(half, file.with_suffix(".fp16.safetensors"), {"format": "pt"})
        self.snapshot, self.asked = folder / "snapshots" / COMMIT, []

    def __call__(self, repository, revision=None, allow_patterns=()):
        self.asked.append(repository)
        for file in self.remote.rglob("*.*"):
            name = file.relative_to(self.remote).as_posix()
            copy = self.snapshot / name
            if any(fnmatch(name, pattern) for pattern in allow_patterns) and not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
        return str(self.snapshot)

    def weights(self):
        return sorted(self.snapshot.rglob("*.safetensors"))

    def keep_only(self, pattern):
        for file in self.weights():
            file.unlink()
        self("", allow_patterns=[pattern])
        pipeline_files._snapshot.cache_clear()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", hub := Hub(tmp_path))
    yield hub
    pipeline_files._snapshot.cache_clear()


def test_half_precision_is_fetched_and_a_later_download_changes_nothing(hub):
    first = Base("ann/sd").fingerprint
    assert [".fp16." in file.name for file in hub.weights()] == [True] * 3
    for file in hub.weights():
        os.utime(file, (1, 1))
    hub("", allow_patterns=["*"])
    assert Base("ann/sd").fingerprint == first


def test_the_cached_precision_serves_an_adapter_that_was_trained_on_the_other(
    hub, shapes, tmp_path
):
    hub.keep_only("*model.safetensors")
    run = train_tiny("lora", shapes, tmp_path / "run", {"base": "ann/sd", **BRIEF})
    assert len(hub.weights()) == 3
    expected = impasto.load(run).sample(1)
    hub.keep_only("*.fp16.safetensors")
    torch.testing.assert_close(impasto.load(run).sample(1), expected, atol=0.05, rtol=0)
    assert len(hub.weights()) == 3
    assert impasto.resume(run, settings={"train.steps": 2}).step == 2


def test_a_dry_run_fetches_no_weights_and_counts_the_same(hub, shapes, tmp_path):
    settings = {"base": "ann/sd", "train.device": "cpu"}
    found = impasto.dry_run("lora", shapes, out=tmp_path / "run", settings=settings)
    assert not hub.weights()
    assert found["estimates"]["memory"] > 0
    run = impasto.train("lora", shapes, out=tmp_path / "run", settings=settings | BRIEF)
    assert found["trained_parameters"] == impasto.info(run)["parameters"]


def test_weights_are_hashed_once_and_again_when_they_change(tmp_path, cache):
    folder = shutil.copytree(tiny_base("sd1"), tmp_path / "base")
    first = Base(str(folder)).fingerprint
    impasto.storage.cache._stamped_hash.cache_clear()  # as in the next command
    with mock.patch.object(hashlib, "file_digest", side_effect=AssertionError):
        assert Base(str(folder)).fingerprint == first
    file = folder / "unet" / "diffusion_pytorch_model.safetensors"
    save_file({name: tensor + 1 for name, tensor in load_file(file).items()}, file)
    assert Base(str(folder)).fingerprint != first


@pytest.mark.parametrize("kind", ["GatedRepoError", "RepositoryNotFoundError"])
@pytest.mark.parametrize("denied", [".json", ".safetensors"])
def test_a_denied_download_names_the_licence_and_the_login(hub, monkeypatch, kind, denied):
    import huggingface_hub

    def download(repository, revision, allow_patterns):
        if allow_patterns[0].endswith(denied):
            response = mock.Mock(status_code=401, headers={})
            raise getattr(huggingface_hub.errors, kind)("401 Client Error.", response=response)
        return hub(repository, revision, allow_patterns)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(
        UserError, match=r"licence at https://huggingface.co/ann/sd,.*hf auth login"
    ):
        Base("ann/sd@main").load("unet")


_UNET_NAMES = {
    r"^time_embedding.linear_1": "time_embed.0",
    r"^time_embedding.linear_2": "time_embed.2",
    r"^conv_in": "input_blocks.0.0",
    r"^conv_norm_out": "out.0",
    r"^conv_out": "out.2",
    r"(resnets\.\d\.)norm1": r"\1in_layers.0",
    r"(resnets\.\d\.)conv1": r"\1in_layers.2",
    r"(resnets\.\d\.)norm2": r"\1out_layers.0",
    r"(resnets\.\d\.)conv2": r"\1out_layers.3",
    r"time_emb_proj": "emb_layers.1",
    r"conv_shortcut": "skip_connection",
    r"down_blocks.0.downsamplers.0.conv": "input_blocks.2.0.op",
    r"up_blocks.0.upsamplers.0": "output_blocks.1.1",
    r"down_blocks.(\d).(r|a)\w+.0": lambda m: (
        f"input_blocks.{2 * int(m[1]) + 1}.{'ra'.index(m[2])}"
    ),
    r"up_blocks.(\d).(r|a)\w+.(\d)": lambda m: (
        f"output_blocks.{2 * int(m[1]) + int(m[3])}.{'ra'.index(m[2])}"
    ),
    r"mid_block.resnets.(\d)": lambda m: f"middle_block.{2 * int(m[1])}",
    r"mid_block.attentions.0": "middle_block.1",
    r"^": "model.diffusion_model.",
}
_VAE_NAMES = {
    r"conv_norm_out": "norm_out",
    r"down_blocks.(\d).resnets": r"down.\1.block",
    r"down_blocks.0.downsamplers.0": "down.0.downsample",
    r"up_blocks.(\d).resnets": lambda m: f"up.{1 - int(m[1])}.block",
    r"up_blocks.0.upsamplers.0": "up.1.upsample",
    r"mid_block.resnets.(\d)": lambda m: f"mid.block_{int(m[1]) + 1}",
    r"mid_block.attentions.0": "mid.attn_1",
    r"group_norm": "norm",
    r"to_out.0": "proj_out",
    r"to_([qkv])": r"\1",
    r"^": "first_stage_model.",
}
_TEXT_NAMES = {r"^(text_model\.)?": "cond_stage_model.transformer.text_model."}


def write_single_file(path, **more):
    """The tiny Stable Diffusion 1, under the names of the original code."""
    weights = {}
    for part, names in {
        "unet": _UNET_NAMES,
        "vae": _VAE_NAMES,
        "text_encoder": _TEXT_NAMES,
    }.items():
        for name, tensor in load_file(next(tiny_base("sd1").glob(f"{part}/*.safetensors"))).items():
            for pattern, replacement in names.items():
                name = re.sub(pattern, replacement, name)
            weights[name] = tensor
    save_file(weights | more, path)
    return path


def test_a_single_file_is_the_same_base_as_its_pipeline(hub, shapes, tmp_path):
    file, samples = write_single_file(tmp_path / "dream.safetensors"), []
    for number, base in enumerate((file, tiny_base("sd1"))):
        settings = {"base": str(base), **BRIEF}
        samples.append(impasto.load(train_tiny("lora", shapes, tmp_path / str(number), settings)))
    assert torch.equal(samples[0].sample(1), samples[1].sample(1))
    assert set(hub.asked) == {"stable-diffusion-v1-5/stable-diffusion-v1-5"}
    assert not hub.weights()
    folder = impasto.export(tmp_path / "0", out=tmp_path / "out", format="diffusers", samples=False)
    assert "from_single_file('dream.safetensors')" in (folder / "README.md").read_text()


def test_settings_beside_a_single_file_serve_without_the_hub(hub, tmp_path):
    weights = shutil.ignore_patterns("*.safetensors")
    folder = shutil.copytree(tiny_base("sd1"), tmp_path / "base", ignore=weights)
    base = Base(str(write_single_file(folder / "v.safetensors", v_pred=torch.zeros(0))))
    assert base.process.prediction == "v"
    assert base.load("unet", torch.float16).dtype == torch.float16
    assert not hub.asked
    index = json.loads((folder / "model_index.json").read_text())
    (folder / "model_index.json").write_text(json.dumps(index | {"vae": ["own", "AutoencoderKL"]}))
    with pytest.raises(UserError, match=r"own\.AutoencoderKL"):
        Base(base.name).load("vae")


def test_a_single_file_of_stable_diffusion_2_must_be_told_its_prediction(hub, tmp_path):
    wide = "model.diffusion_model.input_blocks.2.1.transformer_blocks.0.attn2.to_k.weight"
    name = str(write_single_file(tmp_path / "two.safetensors", **{wide: torch.zeros(1, 1024)}))
    with pytest.raises(UserError, match=r"model\.prediction=v"):
        Base(name)
    assert Base(name, prediction="v").process.prediction == "v"
    assert Base(name, prediction="eps").size == (512, 512)


def test_other_single_files_are_refused_with_the_cause(hub, tmp_path):
    save_file({"lora_unet_x.alpha": torch.ones(1)}, tmp_path / "adapter.safetensors")
    (tmp_path / "old.ckpt").touch()
    nine = {"model.diffusion_model.input_blocks.0.0.weight": torch.zeros(1, 9)}
    write_single_file(tmp_path / "fill.safetensors", **nine)
    cases = {"adapter": "no U-Net", "old": "could run code", "fill": "inpainting"}
    for stem, message in cases.items():
        with pytest.raises(UserError, match=message):
            Base(str(next(tmp_path.glob(f"{stem}.*"))))
    with pytest.raises(UserError, match="no such folder or file"):
        Base("models/typo.safetensors")
    assert not hub.asked
