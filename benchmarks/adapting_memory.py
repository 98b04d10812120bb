"""The memory that `lora` takes at 512 px, on random weights in the shape of Stable Diffusion 1.5.

    python benchmarks/adapting_memory.py FOLDER

It takes one step of the default batch on the CPU, with the U-Net in 16 bits as on a card. The peak
is that of the whole process, so it includes PyTorch itself and the encoders, which leave a card.
"""

import json
import sys
from pathlib import Path

import diffusers
import torch
import transformers
from running import IMPASTO, call, table
from scoring import write_pictures


def write_base(folder: Path) -> None:
    words = {"<|startoftext|>": 0, "<|endoftext|>": 1}
    text = transformers.CLIPTextConfig(
        hidden_size=768,
        intermediate_size=3072,
        num_attention_heads=12,
        bos_token_id=0,
        eos_token_id=1,
    )
    parts = {
        "unet": diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768).half(),
        "vae": diffusers.AutoencoderKL(
            block_out_channels=(128, 256, 512, 512),
            layers_per_block=2,
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
        ),
        "text_encoder": transformers.CLIPTextModel(text),
        "tokenizer": transformers.CLIPTokenizer(words, [], model_max_length=77),
        "scheduler": diffusers.DDIMScheduler(),
    }
    for name, part in parts.items():
        part.save_pretrained(folder / name)
    index = {name: ["", type(part).__name__] for name, part in parts.items()}
    (folder / "model_index.json").write_text(json.dumps(index))


def main() -> None:
    base, data, run = (Path(sys.argv[1], name) for name in ("base", "data", "run"))
    write_base(base)
    write_pictures(2 * torch.rand(2, 3, 512, 512) - 1, data)
    settings = ["train.steps=1", "train.device=cpu", "train.precision=bf16", "model.precision=bf16"]
    unwatched = "preview.every=null", "validation.every=null"
    done = call(
        *IMPASTO, "train", "lora", data, "--out", run, f"base={base}", *settings, *unwatched
    )
    table(["Peak MB", "Seconds"], [[f"{done.peak_megabytes:,.0f}", f"{done.seconds:.0f}"]])


if __name__ == "__main__":
    main()
