"""The parts of the benchmarks, in the order in which they run and stand in docs/benchmarks.md."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Part:
    title: str
    """Its heading on the page, which other pages link to."""
    command: str
    """A script that prints Markdown, with its arguments. {data} and {out} are folders."""
    datasets: tuple[str, ...]
    minutes: int
    """An estimate for one thread of 90 GFLOP/s, with its peers and its scoring."""
    method: str
    """What the page says above its tables. No result belongs here."""
    pictures: dict[str, str] = field(default_factory=dict)
    """Those of its files that the page shows, with a description of each."""
    is_optional: bool = False


PARTS = {
    "race": Part(
        "Time to quality",
        "race.py {data} --out {out}",
        ("fashion28",),
        16,
        "How soon `diffusion` and diffusers' U-Net reach a distance of 10 on fashion28, "
        "interpolated between the points around it. Our time is the whole command's, and each "
        "point is a run of its own. The peer's time is training alone. It has widths 32, 64 and "
        "64, v-prediction, averaged weights, guidance, bf16 where the device has it, and the "
        "better of two rates.",
    ),
    "photographs": Part(
        "Photographs",
        "photographs.py {data} --out {out}",
        ("leaves256",),
        27,
        "Ours have `data.flip=true`, and five minutes buy them 128 px. The peers, diffusers' U-Net "
        "and a DCGAN, train at 64 px. So all have little of the detail of 256 px.",
    ),
    "translation": Part(
        "Translation",
        "translation_quality.py {data} --out {out}",
        ("horse2zebra128", "facades256"),
        29,
        "Five minutes each, with `data.flip=true` on the facades. The baselines are the papers' "
        "own settings, which are made for days on a GPU. The "
        "[scores](evaluation.md#translators) are those of `impasto eval --side 112`.",
    ),
    "music": Part(
        "Music",
        "music_quality.py {data}/pop909 {data}/nottingham {data}/band_midi --out {out}",
        ("pop909", "nottingham", "band_midi"),
        36,
        "Ten minutes on each corpus. The [scores](methods/music.md#scores) are those of "
        "`impasto eval -n 96`, on the chords of the test songs. The Markov chain draws each pitch "
        "and each length from the one before. Parts have the overlaps of their pitch / duration / "
        "velocity, and *by rule* plays a chord tone on every beat. A continuation fits if its "
        "histograms of pitch, place and duration are nearer to its own beginning's than to "
        "another song's.",
    ),
    "text": Part(
        "Text to image",
        "text_quality.py {data} --out {out}",
        ("oxford_captions128",),
        19,
        "Five minutes each on oxford_captions128, with `data.flip=true`. The baseline is the "
        "published GAN, at 64 px so that it takes more steps. The scores are those of "
        "`impasto eval --side 112 -n 200`; by chance, `caption_match` is 0.5.",
        {"captions.jpg": "Samples of gan and diffusion for eight test captions"},
    ),
    "small": Part(
        "Small data",
        "small_data.py {data} --out {out}",
        ("fashion28", "flowers64"),
        16,
        "Each generator has three minutes. Real data has a distance of about 1, and diffusers' "
        "U-Net is [above](#time-to-quality). Each tokenizer has two, with `data.flip=true`.",
    ),
    "denoising": Part(
        "Denoising",
        "denoising.py {data} --out {out}",
        ("w2s_widefield", "stacks3d"),
        12,
        "Three minutes each on w2s_widefield. The stack has added white noise, of a tenth of its "
        "peak, and 45 s. Each PSNR is taken after fitting a gain and an offset to the picture.",
    ),
    "priors": Part(
        "Tokenizers and priors",
        "token_quality.py {data} --out {out}",
        ("leaves256",),
        12,
        "Three minutes each on leaves256, after three of `vqgan`, with `data.flip=true`. The "
        "baseline is PixelSNAIL, the prior of VQ-VAE-2.",
    ),
    "restoration": Part(
        "Restoration",
        "restoration.py {data} --out {out}",
        ("cells_lowlight", "flowers256"),
        11,
        "Denoising has 90 s, and enlarging four times 150 s. The plain U-Net has widths 16, 32 and "
        "64, and trains on 48 px patches for the same time. Here *detail* is the mean difference "
        "between neighbouring pixels, as a share of the originals'.",
    ),
    "steps": Part(
        "Training steps",
        "step_speed.py {data} --out {out}",
        ("leaves256", "horse2zebra128", "w2s_widefield", "pop909"),
        7,
        "The steps of default runs of ten minutes, with their loading: `gan` and `diffusion` on "
        "leaves256, then horse2zebra128, w2s_widefield and pop909. The plain loop has the same "
        "networks, losses and cached latents, with PyTorch's own layers, layout and AdamW, in "
        "float32. A cell has the processor time of a step, its share of the matmul peak in that "
        "precision, and its median speed-up over five rounds in which the forms take turns. Only "
        "the networks' products count as operations, not those of our optimizer, Muon. A timed "
        "run takes bf16 by itself where that is a fifth faster.",
    ),
    "distillation": Part(
        "Distillation",
        "distillation.py {data} --out {out}",
        ("fashion28",),
        7,
        "On fashion28, the teacher and its two-step student each have 150 s.",
    ),
    "adapting": Part(
        "Adapting",
        "adapting.py {data} --out {out}",
        ("leaves256",),
        32,
        "Ten minutes on leaves256 at 32 px: `lora` on google/ddpm-cifar10-32, and `diffusion` from "
        "scratch.",
        is_optional=True,
    ),
    "hour": Part(
        "An hour on photographs",
        "photographs.py {data} --out {out} --long",
        ("leaves256", "flowers256"),
        330,
        "As [above](#photographs). The run of `5 + 60` minutes begins from one of five.",
        is_optional=True,
    ),
}
