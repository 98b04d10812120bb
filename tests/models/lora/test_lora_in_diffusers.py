"""On tiny random pipelines of each kind, our loss and our pictures are those of diffusers."""

import pytest
import torch
from support.exports import example_of, shaken
from support.pipelines import KINDS, tiny_base
from torch.nn.functional import mse_loss

import impasto
from impasto.core.phases import Step
from impasto.core.seeds import Noise
from impasto.core.specs import DataSpec
from impasto.data.kind import DataRequest
from impasto.models.lora.model import Lora
from impasto.models.lora.recipe import LoraRecipe

PROMPT = "a red bar"


def pipeline_of(base, **scheduler):
    import diffusers

    pipeline = diffusers.DiffusionPipeline.from_pretrained(base)
    pipeline.scheduler = diffusers.DDIMScheduler.from_config(pipeline.scheduler.config, **scheduler)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def adapted(kind, base, folder):
    """A model whose adapter is far from zero."""
    settings = {"layers": "all"} if kind == "ddpm" else {"prompt": PROMPT}
    config = Lora.Config(base=str(base), rank=2, sampling={"steps": 4, "clip": False}, **settings)
    model = Lora(config, DataSpec(channels=3, height=8, width=8)).requires_grad_(False)
    for name, weight in model.unet.named_parameters():
        if "lora_B" in name:
            weight.normal_(std=0.3, generator=torch.Generator().manual_seed(len(name)))
    return shaken(model, folder / "model", spread=0)


def their_loss(pipeline, kind, images, noise):
    """As in diffusers' training examples. The noise is drawn in the order of the recipe."""
    scheduler, inputs = pipeline.scheduler, {}
    times = (noise.stratified() * 1000).long()
    if kind == "ddpm":
        clean, added = images, noise.normal(3, 8, 8)
    else:
        within, added = noise.normal(2, 64).unflatten(2, (4, 4, 4)).unbind(1)
        found = pipeline.vae.encode(images).latent_dist
        clean = (found.mean + found.std * within) * pipeline.vae.config.scaling_factor
        asked = {"device": "cpu", "num_images_per_prompt": 1, "do_classifier_free_guidance": False}
        text = pipeline.encode_prompt([PROMPT] * len(images), **asked)
        inputs["encoder_hidden_states"] = text[0]
    if kind == "xl":
        sizes = torch.tensor([[8.0, 8, 0, 0, 8, 8]] * len(images))
        inputs["added_cond_kwargs"] = {"text_embeds": text[2], "time_ids": sizes}
    output = pipeline.unet(scheduler.add_noise(clean, added, times), times, **inputs).sample
    is_v = scheduler.config.prediction_type == "v_prediction"
    return mse_loss(output, scheduler.get_velocity(clean, added, times) if is_v else added)


@pytest.mark.slow(but=["xl-v_prediction", "ddpm-epsilon"])
@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_loss_is_that_of_diffusers(kind, prediction, shapes, tmp_path):
    base = tiny_base(kind, prediction)
    model = adapted(kind, base, tmp_path)
    config = LoraRecipe.Config(
        base=str(base),
        prompt=model.prompts and PROMPT,
        model={"rank": 2, "layers": model.config.layers},
    )
    recipe = LoraRecipe(config, model.spec)
    recipe.model.load_state_dict(model.state_dict())
    kind_of_data = impasto.core.catalog.find("data", "buckets")
    request = DataRequest((str(shapes),), kind_of_data.Settings(size=8))
    pictures = kind_of_data.prepare(request).open(request).train
    rows = torch.arange(6).numpy()
    batch = recipe.encoded(pictures, torch.device("cpu"), trains=True).batch(rows)

    exported = impasto.export(
        tmp_path / "model", out=tmp_path / "out", format="diffusers", samples=False
    )
    pipeline = pipeline_of(exported if kind == "ddpm" else base)
    if kind != "ddpm":
        pipeline.load_lora_weights(exported)
    first, second = (Noise(0, rows=range(6), total=6) for _ in range(2))
    with torch.no_grad():
        ours = recipe.phases()[0].loss(batch, Step(0, first)).terms["denoising"]
        theirs = their_loss(pipeline, kind, pictures.batch(rows)["image"], second)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=0)


@pytest.mark.slow(but=["sd1-model", "xl-comfyui"])
@pytest.mark.parametrize("form", ["model", "diffusers", "comfyui"])
@pytest.mark.parametrize("kind", ["sd1", "sd2", "xl"])
def test_diffusers_with_our_file_draws_what_we_draw(kind, form, tmp_path):
    base = tiny_base(kind, "v_prediction" if kind == "sd2" else "epsilon")
    model, folder = adapted(kind, base, tmp_path), tmp_path / "model"
    if form != "model":
        folder = impasto.export(folder, out=tmp_path / "out", format=form, samples=False)
    pipeline = pipeline_of(base, timestep_spacing="trailing")
    noise = torch.randn(1, 4, 4, 8, generator=torch.Generator().manual_seed(0))
    options = {"num_inference_steps": 2, "guidance_scale": 3, "height": 8, "width": 16}

    def theirs():
        return pipeline(PROMPT, latents=noise, output_type="pt", **options).images

    def ours(**more):
        asked = {"steps": 2, "guidance": 3, "sampler": "ddim", "size": "8x16"}
        return model.sample(prompt=PROMPT, noise=noise, **asked, **more)

    before = theirs()
    pipeline.load_lora_weights(folder)
    adapted_picture = ours()
    torch.testing.assert_close(adapted_picture, theirs(), atol=1e-3, rtol=0)
    torch.testing.assert_close(ours(lora_scale=0), before, atol=1e-3, rtol=0)
    assert (adapted_picture - before).abs().max() > 0.02


def test_a_merged_pipeline_has_the_prediction_of_the_adapter(tmp_path):
    config = Lora.Config(base=str(tiny_base("ddpm", "epsilon")), rank=2, prediction="v")
    model = Lora(config, DataSpec(channels=3, height=8, width=8)).requires_grad_(False)
    shaken(model, tmp_path / "model", spread=0)
    exported = impasto.export(
        tmp_path / "model", out=tmp_path / "out", format="diffusers", samples=False
    )
    assert pipeline_of(exported).scheduler.config.prediction_type == "v_prediction"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sd1", "ddpm"])
def test_the_cards_program_runs(kind, tmp_path):
    base = tiny_base(kind)
    adapted(kind, base, tmp_path)
    folder = impasto.export(tmp_path / "model", out=tmp_path / "out", format="diffusers")
    assert str(base.parent) not in "".join(p.read_text() for p in folder.rglob("*.[jm][sd]*"))
    (folder / base.name).symlink_to(base)
    assert example_of(folder)[0].size == (8, 8)
