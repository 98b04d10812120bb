"""Tiny diffusers pipelines with random weights, one of each kind that `lora` takes."""

import json
import os
import string
from pathlib import Path

import torch
from filelock import FileLock

KINDS = ("sd1", "sd2", "xl", "ddpm")
_NOISE = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}


def tiny_base(kind, prediction="epsilon"):
    """One for all tests, and for the processes that they start. Tests must not change it."""
    folder = Path(os.environ["TINY_BACKBONE"]).with_name(f"{kind}-{prediction}")
    with FileLock(folder.with_suffix(".lock")):
        return folder if folder.exists() else write_pipeline(folder, kind, prediction)


def write_pipeline(folder, kind, prediction="epsilon", seed=0):
    """It draws 8x8 pixels."""
    import diffusers

    with torch.random.fork_rng():
        torch.manual_seed(seed)
        parts = _of_pixels(diffusers) if kind == "ddpm" else _of_latents(diffusers, kind)
    noise = {} if kind == "ddpm" else _NOISE | {"clip_sample": False, "steps_offset": 1}
    parts["scheduler"] = diffusers.DDIMScheduler(prediction_type=prediction, **noise)
    index = {
        "_class_name": {"ddpm": "DDIM", "xl": "StableDiffusionXL"}.get(kind, "StableDiffusion")
    }
    index["_class_name"] += "Pipeline"
    for name, part in parts.items():
        part.save_pretrained(folder / name)
        index[name] = type(part).__module__.partition(".")[0], type(part).__name__
    if kind in ("sd1", "sd2"):
        index |= dict.fromkeys(("safety_checker", "feature_extractor"), (None, None))
        index["requires_safety_checker"] = False
    (folder / "model_index.json").write_text(json.dumps(index))
    return folder


def _of_pixels(diffusers):
    unet = diffusers.UNet2DModel(
        sample_size=8,
        block_out_channels=(16, 16),
        layers_per_block=1,
        norm_num_groups=4,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )
    return {"unet": unet}


def _of_latents(diffusers, kind):
    import transformers

    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    words = ["<|startoftext|>", "!", *letters, "<|endoftext|>"]
    vocabulary = {word: number for number, word in enumerate(words)}
    pad = "<|endoftext|>" if kind == "sd1" else "!"
    tokenizer = transformers.CLIPTokenizer(vocabulary, [], pad_token=pad, model_max_length=32)
    text = transformers.CLIPTextConfig(
        vocab_size=len(words),
        hidden_size=8,
        intermediate_size=8,
        projection_dim=6,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=32,
        bos_token_id=0,
        eos_token_id=len(words) - 1,
    )
    parts = {"tokenizer": tokenizer, "text_encoder": transformers.CLIPTextModel(text)}
    own = {"cross_attention_dim": 8, "use_linear_projection": kind != "sd1"}
    if kind == "xl":
        second = transformers.CLIPTextModelWithProjection(text)
        parts |= {"tokenizer_2": tokenizer, "text_encoder_2": second}
        own |= {"cross_attention_dim": 16, "addition_embed_type": "text_time"}
        own |= {"addition_time_embed_dim": 4, "projection_class_embeddings_input_dim": 6 * 4 + 6}
    parts["unet"] = diffusers.UNet2DConditionModel(
        sample_size=4,
        block_out_channels=(16, 16),
        layers_per_block=1,
        norm_num_groups=4,
        attention_head_dim=2,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        **own,
    )
    parts["vae"] = diffusers.AutoencoderKL(
        block_out_channels=(8, 8),
        norm_num_groups=2,
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        sample_size=8,
    )
    return parts
