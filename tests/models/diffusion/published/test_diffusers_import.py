"""Pipelines of diffusers, against diffusers itself."""

import json
import shutil

import pytest
import torch
from PIL import Image
from support.foreign import assert_close, imported, save, stirred

import impasto
from impasto import UserError
from impasto.core.seeds import Noise
from impasto.models.diffusion.published.diffusers_names import layer_names

diffusers = pytest.importorskip("diffusers")

TINY = {
    "sample_size": 8,
    "block_out_channels": (8, 16),
    "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
    "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
    "layers_per_block": 1,
    "norm_num_groups": 4,
    "attention_head_dim": 4,
}


def write_pipeline(folder, scheduler=None, **settings):
    torch.manual_seed(0)
    unet = stirred(diffusers.UNet2DModel(**TINY | settings))
    scheduler = scheduler or diffusers.DDPMScheduler(20)
    diffusers.DDPMPipeline(unet, scheduler).save_pretrained(folder)
    return unet


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def assert_each_step_agrees(model, unet, scheduler, monkeypatch, *, sampler, steps, atol=1e-3):
    """`sample`, and diffusers' loop with the same noise, show their networks the same."""
    seen, shape = [], model.spec.shape
    hook = model.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[:2]))
    images = model.sample(1, seed=3, sampler=sampler, steps=steps)
    hook.remove()
    noise = Noise(3, "sample", rows=range(1), total=1, portable=True)
    module = "diffusers.schedulers.scheduling_ddpm.randn_tensor"
    monkeypatch.setattr(module, lambda *_, **__: noise.normal(*shape))
    options = {"use_clipped_model_output": True} if sampler == "ddim" else {}
    scheduler.set_timesteps(steps)
    x = noise.normal(*shape)
    for time, (ours, our_time) in zip(scheduler.timesteps, seen, strict=True):
        assert our_time.item() == time
        assert_close(ours, x, atol=atol)
        with torch.no_grad():
            x = scheduler.step(unet(x, time).sample, time, x, **options).prev_sample
    assert_close(images, (x / 2 + 0.5).clamp(0, 1), atol=atol)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"flip_sin_to_cos": False, "freq_shift": 1, "downsample_padding": 0, "norm_eps": 0.01},
        {"attention_head_dim": None, "layers_per_block": 3, "in_channels": 1, "out_channels": 2},
        {"resnet_time_scale_shift": "scale_shift", "attn_norm_num_groups": 4},
        {"num_class_embeds": 3, "sample_size": (8, 16)},
        {
            "block_out_channels": (8, 12, 20),
            "down_block_types": ("AttnDownBlock2D", "DownBlock2D", "AttnDownBlock2D"),
            "up_block_types": ("AttnUpBlock2D", "UpBlock2D", "AttnUpBlock2D"),
        },
        {
            "down_block_types": ("DownBlock2D",) * 2,
            "up_block_types": ("UpBlock2D",) * 2,
            "add_attention": False,
        },
    ],
)
def test_the_network_agrees(tmp_path, settings):
    unet, model = write_pipeline(tmp_path, **settings), imported(tmp_path)
    x, time = torch.randn(2, *model.spec.shape), torch.tensor([0, 977])
    labels = model.request([2, 0]) if model.spec.classes else None
    expected = unet(x, time, labels).sample[:, : model.spec.channels]
    assert_close(model.network(x, time, model.conditioner(labels)), expected)
    names = layer_names(model.config.network.config)
    assert len(set(names.values())) == len(names)


@pytest.mark.parametrize(
    ("kind", "settings", "sampler", "steps"),
    [
        ("DDPM", {}, "ddpm", 20),
        ("DDPM", {"variance_type": "fixed_large", "beta_end": 0.3}, "ddpm_large", 6),
        ("DDPM", {"prediction_type": "sample", "timestep_spacing": "trailing"}, "ddpm", 5),
        (
            "DDIM",
            {"prediction_type": "v_prediction", "beta_schedule": "squaredcos_cap_v2"},
            "ddim",
            5,
        ),
        ("DDIM", {"beta_schedule": "scaled_linear", "clip_sample": False}, "ddim", 10),
    ],
)
def test_sampling_agrees_step_for_step(tmp_path, monkeypatch, kind, settings, sampler, steps):
    scheduler = getattr(diffusers, f"{kind}Scheduler")(20, **settings)
    unet = write_pipeline(tmp_path, scheduler)
    assert_each_step_agrees(
        imported(tmp_path), unet, scheduler, monkeypatch, sampler=sampler, steps=steps
    )


def test_the_oldest_layout_and_a_network_alone(tmp_path):
    unet = write_pipeline(tmp_path / "new")
    old = {}
    for name, tensor in unet.state_dict().items():
        for new, was in {
            "to_q": "query",
            "to_k": "key",
            "to_v": "value",
            "to_out.0": "proj_attn",
        }.items():
            name = name.replace(new, was)
        old[name] = tensor
    save(old, tmp_path / "old" / "diffusion_pytorch_model.bin")
    with pytest.raises(UserError, match=r"no config\.json beside it"):
        imported(tmp_path / "old")
    unet.save_config(tmp_path / "old")
    with pytest.raises(UserError, match=r"no scheduler_config\.json"):
        imported(tmp_path / "old")
    shutil.copy(tmp_path / "new" / "scheduler" / "scheduler_config.json", tmp_path / "old")
    model = imported(tmp_path / "old")
    torch.testing.assert_close(model.state_dict(), imported(tmp_path / "new" / "unet").state_dict())


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("model_index.json", {"vqvae": ["diffusers", "VQModel"]}, "with a vqvae"),
        ("unet/config.json", {"_class_name": "UNet2DConditionModel"}, "UNet2DConditionModel"),
        ("unet/config.json", {"act_fn": "mish"}, "act_fn=mish, and only silu"),
        ("unet/config.json", {"center_input_sample": True}, "center_input_sample=True"),
        ("unet/config.json", {"up_block_types": ["SkipUpBlock2D"]}, "a SkipUpBlock2D"),
        ("unet/config.json", {"block_out_channels": [8, 32]}, "block_out_channels"),
        ("unet/config.json", {"attention_head_dim": 5}, "head_width=5"),
        ("scheduler/scheduler_config.json", {"beta_schedule": "sigmoid"}, "beta_schedule=sigmoid"),
        ("scheduler/scheduler_config.json", {"_class_name": "ScoreSdeVeScheduler"}, "add noise"),
    ],
)
def test_what_would_compute_something_else_is_refused(tmp_path, file, changes, message):
    write_pipeline(tmp_path)
    edit(tmp_path / file, **changes)
    with pytest.raises(UserError, match=message):
        imported(tmp_path)


def test_it_samples_inpaints_and_trains_on(cli, tmp_path, shapes):
    write_pipeline(tmp_path / "pipeline")
    out = impasto.import_checkpoint(tmp_path / "pipeline", out=tmp_path / "model")
    Image.new("L", (8, 8), 255).save(mask := tmp_path / "mask.png")
    for words in (
        ["sample", out, "--out", tmp_path / "drawn", "-n", 2, "--steps", 3],
        [
            "inpaint",
            out,
            shapes / "red/0.png",
            "--mask",
            mask,
            "--out",
            tmp_path / "redone",
            "--steps",
            2,
        ],
        [
            "train",
            "diffusion",
            shapes,
            "--out",
            tmp_path / "run",
            f"train.init={out}",
            "train.steps=2",
        ],
    ):
        assert cli(*words).status == 0, words
    # The project's own small steps, and not those that train from nothing.
    before, after = (impasto.load(path).network.stem.weight for path in (out, tmp_path / "run"))
    assert 0 < (after - before).abs().max() < 1e-3


def test_the_hub_gives_its_settings_first_and_one_copy_of_the_weights(tmp_path, monkeypatch):
    write_pipeline(tmp_path)
    asked = []

    def download(name, *, revision, allow_patterns):
        if name != "someone/model":
            raise OSError("404 Client Error")
        asked.append((revision, allow_patterns))
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert imported("someone/model", revision="v1").spec.shape == (3, 8, 8)
    assert asked == [("v1", "*.json"), ("v1", "unet/diffusion_pytorch_model.safetensors")]
    imported("hf:someone/model@v2")
    assert asked[-1][0] == "v2"
    with pytest.raises(UserError, match="names its revision already"):
        imported("someone/model@v2", revision="v1")
    with pytest.raises(UserError, match="no file or folder, and cannot be fetched"):
        imported("someone/other")


@pytest.mark.slow
def test_googles_ddpm_for_cifar10(monkeypatch):
    name = "google/ddpm-cifar10-32"
    try:
        model = imported(name)
    except UserError as error:
        if "cannot be fetched" not in str(error):
            raise
        pytest.skip(f"{name} cannot be fetched")
    unet = diffusers.UNet2DModel.from_pretrained(name)
    for kind, sampler in {"DDPM": "ddpm_large", "DDIM": "ddim"}.items():
        scheduler = getattr(diffusers, f"{kind}Scheduler").from_pretrained(name)
        assert_each_step_agrees(model, unet, scheduler, monkeypatch, sampler=sampler, steps=10)
    # In a photograph, neighbouring pixels are much alike. In noise they are not.
    images = model.sample(2, steps=10)
    assert images.diff().std() < 0.5 * images.std((2, 3)).mean()
