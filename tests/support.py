"""Tiny recipes, tiny data, and ways to stop and compare runs."""

import hashlib
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import mido
import numpy as np
import pytest
import torch
from filelock import FileLock
from PIL import Image
from pipelines import KINDS, tiny_base
from safetensors.torch import load_file

import impasto
from impasto.core.catalog import families, find
from impasto.engine.learner import Learner

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
VAE = f"{ROOT / 'examples' / 'vae.py'}:VaeRecipe"

GCGAN = f"{ROOT / 'examples' / 'gcgan.py'}:GcGan"

# What tests and messages call each of our families, besides the name of its folder.
FAMILY_NAMES = {
    "diffusion": ["diffusers", "distill"],
    "lora": [],
    "gan": ["biggan_deep", "efficient_t2i", "walk"],
    "tokenizers": ["dvae", "vqvae", "vqgan", "autoencoder", "tokenizer"],
    "prior": ["combine"],
    "music": ["fgg", "polyffusion"],
    "translation": [
        "pix2pix",
        "palette",
        "cyclegan",
        "cut",
        "ugatit",
        "munit",
        "translate",
        "GcGan",
    ],
}
_PRESENT = {type(family).__module__.rpartition(".")[2] for family in families()}
# Each name of a family that has been taken out of the catalogue, with that family.
REMOVED = {
    name: family
    for family, names in FAMILY_NAMES.items()
    if family not in _PRESENT
    for name in (family, *names)
}

_RUN = {"train.steps": 8, "train.batch_size": 8, "train.device": "cpu", "log.every": 2}

_WARM = {"optimizers.main.schedule.warmup_steps": 2}
_TOKENS = {**_RUN, **_WARM, "model.network": {"width": 16, "blocks": 1}, "crop": 6}
_TOKENS |= {"optimizers.main.lr": 3e-3}
_VQVAE = {**_TOKENS, "model.quantizer": {"codes": 16, "width": 4, "patience": 2}}
_PRIOR = {**_RUN, **_WARM, "tokenizer": None, "model.context": {"width": 8, "blocks": 1}}

# Every recipe has an entry here, and with it the whole of test_every_recipe.py. After a + comes
# the name of a variant. A `tokenizer` is filled in by the test.
TINY = {
    "diffusion": {
        **_RUN,
        "model.network": {"width": 16, "multipliers": [1, 1], "patch": 2, "groups": 4, "heads": 2},
        "model.sampling.steps": 4,
        "optimizers.main.schedule.warmup_steps": 2,
    },
    "gan": {
        **_RUN,
        "model.network": {"widths": [16, 16], "patch": 2},
        "model.noise_width": 8,
        "discriminator": {"widths": [16, 16], "patch": 2},
        "d_steps": 2,
        "r1.every": 3,
        "r1.weight": 0.008,
        "augment": ["color", "translation", "cutout"],
        "optimizers.generator.schedule.warmup_steps": 2,
        "optimizers.discriminator.schedule.warmup_steps": 2,
    },
    "dvae": {**_TOKENS, "model.codes": 16, "model.code_width": 4, "kl_weight": 1e-3},
    "vqvae": _VQVAE,
    "vqgan": {
        **_VQVAE,
        "model.quantizer": {"type": "fsq", "levels": [4, 3, 3]},
        "adversarial": {"start": 2, "ramp_steps": 2},
        "discriminator": {"width": 4, "layers": 1},
    },
    "prior": {
        **_PRIOR,
        "model.network": {"type": "transformer", "width": 16, "blocks": 1, "dropout": 0},
    },
    "prior+pixelsnail": {
        **_PRIOR,
        "model.network": {"type": "pixelsnail", "width": 8, "inner_width": 8, "dropout": 0},
        "model.network.blocks": 1,
        "model.network.gated_blocks": 1,
    },
    VAE: {**_RUN, "model.width": 32, "kl_weight": 30, "optimizers.main.lr": 5e-3},
}
TINY["diffusion+latent"] = TINY["diffusion"] | {"tokenizer": None, "model.network.patch": 1}
_TEXT = {"condition": "text", "text.interpolation": True, "model.conditioner.width": 16}
TINY["diffusion+text"] = TINY["diffusion"] | _TEXT
TINY["gan+text"] = TINY["gan"] | _TEXT | {"mismatch": 0.5, "data.margin": 1}
# A `critic.backbone` is filled in too. The large epsilons keep rounding from growing at kinks.
_CRITIC = {"critic": {"backbone": None, "stages": 2, "width": 8}}
_CRITIC |= {"optimizers.discriminator": {"type": "adam", "eps": 1e-3, "lr": 1e-3}}
_SMOOTH = {"model.network": {"type": "smooth", "width": 16, "finest": 8, "blocks": 1}}
TINY["gan+critic"] = (
    _RUN
    | _CRITIC
    | {
        "model.network": {"type": "thin", "widths": [16, 16, 8], "thin": 1},
        "model.noise_width": 8,
        "anchor": {"layout": 4, "look": 2},
        "optimizers.generator": {"type": "adam", "eps": 1e-3, "lr": 3e-3},
    }
)
TINY["autoencoder"] = _RUN | _WARM | _SMOOTH | {"model.rate": 2, "crop": 6}
TINY["autoencoder+critic"] = TINY["autoencoder"] | _CRITIC | {"crop": None}
TINY["vqgan+critic"] = _VQVAE | _SMOOTH | _CRITIC | {"crop": None, "adversarial.start": 2}
# With a learned codebook this network's vectors nearly tie, and rounding would choose the code.
TINY["vqgan+critic"] |= {"model.quantizer": {"type": "fsq", "levels": [5, 5]}}
TINY["diffusion+augmented"] = TINY["diffusion+latent"] | {"model.augmentation": 0.5}
# A `teacher` is the number of steps for which one is trained on the same data.
TINY["distill"] = _RUN | {"teacher": 8}
TINY["distill"] |= {f"optimizers.{own}.schedule.warmup_steps": 2 for own in ("student", "follower")}
# A `base` is a kind of tiny pipeline.
TINY["lora"] = _RUN | _WARM | {"base": "ddpm", "model.rank": 2, "model.sampling.steps": 4}
TINY["lora+latent"] = TINY["lora"] | {"base": "xl"}
TINY["prior+text"] = TINY["prior"] | _TEXT

_TRANSLATION = {
    **_RUN,
    "model.network": {"width": 8, "halvings": 1, "blocks": 1, "patch": 1},
    "discriminator": {"type": "patch", "width": 8, "layers": 1},
    "optimizers.generator.schedule.warmup_steps": 2,
    # Or rounding would grow into a difference, at the kinks of ReLU and L1.
    "optimizers.generator.eps": 1e-3,
    "optimizers.generator.lr": 1e-4,
    "optimizers.discriminator.schedule.warmup_steps": 2,
}
_ATTENDING = {"type": "attention", "width": 4, "layers": 1}
TINY |= {
    "pix2pix": _TRANSLATION
    | {
        "model.network": {"type": "unet", "widths": [8, 16]},
        "data.margin": 1,
        "weights.adversarial": 1,
    },
    "cyclegan": _TRANSLATION | {"pool": 12},
    "cut": _TRANSLATION | {"contrast": {"places": 12, "width": 8, "mirror": True}},
    "ugatit": _TRANSLATION
    | {
        "discriminator": _ATTENDING,
        "global_discriminator": _ATTENDING,
        "weights.attention": 10,
    },
    "munit": _TRANSLATION | {"discriminator": {"type": "multiscale", "width": 4, "layers": 1}},
    "palette": TINY["diffusion"],
    GCGAN: _TRANSLATION | {"augment": ["translation"]},
}
_MUSIC = {**_RUN, **_WARM, "data.bars": 2, "data.pitches": [48, 71], "model.sampling.steps": 4}
TINY["music"] = _MUSIC | {"model.network": {"width": 16, "blocks": 1}}
TINY["music+roll"] = TINY["music"] | {"data.parts": "none"}
TINY["music+attention"] = _MUSIC | {
    "data.parts": "none",
    "condition": "chords+texture+melody",
    "model.network": TINY["diffusion"]["model.network"] | {"attention_levels": [1]},
    "model.conditioner": {
        "form": "attention",
        **{name: {"width": 8, "code_width": 4} for name in ("chords", "texture")},
    },
}
TINY = {
    name: settings
    for name, settings in TINY.items()
    if name.rpartition(":")[2].partition("+")[0] not in REMOVED
    and not ("tokenizer" in settings and "tokenizer" in REMOVED)
}
PIXELS = f"{ROOT / 'tests' / 'toys.py'}:Pixels"
COLOURS = {"red": (230, 40, 30), "green": (40, 200, 50), "blue": (30, 60, 230)}
WORDS = [*COLOURS, "a", "one", "square", "bar", "on", "black", "picture", "of", "nice"]


def train_tiny(name, data, out, settings=(), tokenizer=None):
    settings = TINY[name] | dict(settings)
    if name.endswith("+text"):
        settings = {"text.encoder": os.environ["TINY_ENCODER"]} | settings
    if "critic" in TINY[name] and "critic.backbone" not in settings:
        settings["critic"] = settings["critic"] | {"backbone": str(tiny_backbone())}
    if settings.get("base") in KINDS:
        settings["base"] = str(tiny_base(settings["base"]))
    if isinstance(settings.get("teacher"), int):
        settings["teacher"] = str(tiny_teacher(data, settings["teacher"]))
    if "tokenizer" in settings:
        settings["tokenizer"] = settings["tokenizer"] or str(tokenizer)
    if translates(name) and isinstance(data, Path) and (data / "red").exists():
        data = [data / "blue", data / "red"]
    if name.startswith("music") and isinstance(data, Path) and (data / "red").exists():
        data = songs_beside(data)
    return impasto.train(name.partition("+")[0], data, out=out, settings=settings)


def tiny_teacher(data, steps=8):
    """One for all tests on this data, and for the processes that they start."""
    name = hashlib.sha256(f"{data} {steps}".encode()).hexdigest()[:12]
    run = Path(os.environ["TINY_BACKBONE"]).with_name(f"teacher-{name}")
    with FileLock(run.with_suffix(".lock")):
        if not run.exists():  # elsewhere, as the caller may be watching or stopping every step
            settings = words(TINY["diffusion"] | {"train.steps": steps})
            command = [sys.executable, "-m", "impasto", "train", "diffusion", data, "--out", run]
            alone = {key: v for key, v in os.environ.items() if key not in ("RANK", "WORLD_SIZE")}
            subprocess.run([*command, *settings], env=alone, check=True, capture_output=True)
    return run


def songs_beside(shapes):
    return shapes.with_name("songs")


def translates(name):
    return find("recipe", name.partition("+")[0]).reads in ("domains", "pairs")


def pictures_from(model, images):
    """What a model makes: samples; or reconstructions or translations of `images`."""
    if hasattr(model, "translate"):
        return model.translate(images)
    return model.sample(len(images)) if hasattr(model, "sample") else model.reconstruct(images)


def words(settings):
    """Settings as they are typed on the command line."""
    return [f"{key}={v if isinstance(v, str) else json.dumps(v)}" for key, v in settings.items()]


def write_shapes(folder, per_class=10, size=8):
    """Squares of the class's colour, at random places on black."""
    random = np.random.default_rng(0)
    for name, colour in {"blue": (30, 60, 230), "red": (230, 40, 30)}.items():
        (folder / name).mkdir(parents=True)
        for index in range(per_class):
            pixels = np.zeros((size, size, 3), np.uint8)
            row, column = random.integers(0, size // 2 + 1, 2)
            pixels[row : row + size // 2, column : column + size // 2] = colour
            Image.fromarray(pixels).save(folder / name / f"{index}.png")
    return folder


def write_midi(path, tracks, *, ticks=480, signatures=(), tempos=(), kind=1):
    """With mido. Tracks have messages, and notes (onset, pitch, length[, velocity]) in steps."""
    file = mido.MidiFile(type=kind, ticks_per_beat=ticks)
    timed = [
        [
            (at, mido.MetaMessage("time_signature", numerator=n, denominator=d))
            for at, n, d in signatures
        ]
        + [(at, mido.MetaMessage("set_tempo", tempo=mido.bpm2tempo(bpm))) for at, bpm in tempos]
    ]
    for number, (name, notes) in enumerate(tracks.items()):
        channel, events = 9 if name == "Drums" else number, []
        for at, *rest in notes:
            if len(rest) == 1:
                events.append((at, rest[0].copy(channel=channel)))
            else:
                own = {"note": int(rest[0]), "channel": channel}
                events.insert(0, (at + rest[1], mido.Message("note_off", **own)))
                velocity = rest[2] if rest[2:] else 40 + int(rest[0]) // 2
                events.append((at, mido.Message("note_on", velocity=velocity, **own)))
        timed.append([(0, mido.MetaMessage("track_name", name=name)), *events])
    for events in [[event for own in timed for event in own]] if kind == 0 else timed:
        track, now = file.add_track(), 0
        for at, message in sorted(events, key=lambda event: event[0]):
            track.append(message.copy(time=round(at * ticks / 4) - now))
            now = round(at * ticks / 4)
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save(path)
    return path


def tracks_of(path):
    """(tick, pitch, end, velocity) of each note, by a reader that is not the product's."""
    import pretty_midi

    file = pretty_midi.PrettyMIDI(str(path))
    return {
        track.name: sorted(
            (file.time_to_tick(n.start), n.pitch, file.time_to_tick(n.end), n.velocity)
            for n in track.notes
        )
        for track in file.instruments
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def triads(roots, start=0, bar=16):
    """A major chord twice in each bar, under a tune on its root."""
    bars = [(start + bar * number, root) for number, root in enumerate(roots)]
    halves = [(at + half, root) for at, root in bars for half in (0, bar // 2)]
    return {
        "Melody": [(at, 60 + root, bar) for at, root in bars],
        "Piano": [(at, 48 + (root + i) % 12, bar // 2) for at, root in halves for i in (0, 4, 7)],
    }


def write_songs(folder):
    for number, roots in enumerate(np.random.default_rng(0).integers(0, 12, (10, 6))):
        write_midi(folder / f"{number}.mid", triads(roots))
    return folder


def write_captioned_shapes(folder, each=6):
    """Squares and bars in three colours, each with two captions in a file beside it."""
    random = np.random.default_rng(0)
    folder.mkdir(parents=True)
    for name, colour in COLOURS.items():
        for shape, width in {"square": 4, "bar": 8}.items():
            for index in range(each):
                pixels = np.zeros((8, 8, 3), np.uint8)
                row, column = random.integers(0, [5, 9 - width])
                pixels[row : row + 4, column : column + width] = colour
                path = folder / f"{len(list(folder.glob('*.png')))}-{index}.png"
                Image.fromarray(pixels).save(path)
                path.with_suffix(".txt").write_text(
                    f"a {name} {shape}\none {name} {shape} on black"
                )
    return folder


def write_encoder(folder, seed=0, pooling=None):
    """A random BERT that knows `WORDS`. With `pooling`, in Sentence Transformers' layout."""
    import transformers

    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes = {"hidden_size": 32, "intermediate_size": 32, "vocab_size": len(vocabulary)}
    config = transformers.BertConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        network = transformers.BertModel(config)
    network.embeddings.position_embeddings.weight.data *= 0.1
    network.save_pretrained(folder)
    ids = {word: n for n, word in enumerate(vocabulary)}
    transformers.BertTokenizer(ids, do_lower_case=True).save_pretrained(folder)
    if pooling:
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
        modules = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
        listed = [
            {"type": f"sentence_transformers.models.{k}", "path": v} for k, v in modules.items()
        ]
        (folder / "modules.json").write_text(json.dumps(listed))
    return folder


def write_resnet(folder, seed=0):
    """A random ResNet of three stages, whose batch norms do something."""
    import transformers

    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 12, 16], depths=[1, 1, 1], layer_type="basic"
    )
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        network = transformers.ResNetModel(config)
        network(torch.randn(4, 3, 32, 32))
    network.save_pretrained(folder)
    halves = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(halves))
    return folder


def tiny_backbone():
    """One for all tests, and for the processes that they start."""
    folder = Path(os.environ["TINY_BACKBONE"])
    with FileLock(folder.with_suffix(".lock")):
        return folder if (folder / "preprocessor_config.json").exists() else write_resnet(folder)


def write_noise(path, size=(8, 8), mode="RGB", **options):
    """A random picture of `size`, as (height, width)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(list(path.name.encode()))
    picture = Image.fromarray(random.integers(0, 256, (*size, 4), np.uint8))
    (picture if mode == "RGBA" else picture.convert("RGB").convert(mode)).save(path, **options)
    return path


@contextmanager
def after_each_step(function):
    advance = Learner.advance

    def watched(learner, *arguments):
        scheduled = advance(learner, *arguments)
        function(learner)
        return scheduled

    with mock.patch.object(Learner, "advance", watched):
        yield


@contextmanager
def stopped_at(step, number=signal.SIGINT):
    """The training inside gets a real signal during `step`, and must end with `Interrupted`."""
    with (
        after_each_step(lambda learner: learner.step == step and signal.raise_signal(number)),
        pytest.raises(impasto.Interrupted) as stop,
    ):
        yield
    assert stop.value.step == step


def final_state(run):
    """Every tensor of the newest checkpoint and of the exported model."""
    run = Path(run)
    exported = load_file(run / "model" / "model.safetensors")
    newest = max((run / "checkpoints").glob("*.safetensors"))
    return load_file(newest) | {f"exported/{name}": value for name, value in exported.items()}


def assert_same_bits(one, other):
    torch.testing.assert_close(final_state(one), final_state(other), rtol=0, atol=0)


def assert_nearly_the_same(one, other):
    """Rounding can tip a unit over the kink of a ReLU, which shows in the optimizers' moments."""
    ours, theirs = final_state(one), final_state(other)
    for name in [name for name in ours if "/optimizer/" in name]:
        if (ours[name] - theirs[name]).norm() < 0.01 * ours[name].norm():
            del ours[name], theirs[name]
    torch.testing.assert_close(ours, theirs, rtol=2e-3, atol=1e-4)


def colours_of(images):
    """The strongest channel of each image."""
    return images.mean((2, 3)).argmax(1)


def assert_draws_the_squares(model):
    """The model has learned `write_shapes`."""
    for label, channel in (("red", 0), ("blue", 2)):
        images = model.sample(32, label=label)
        assert (colours_of(images) == channel).float().mean() > 0.75  # chance is a half
        assert 0.1 < (images[:, channel] > 0.5).float().mean() < 0.4  # a square covers a quarter
        assert images[:, channel].std(0).mean() > 0.15  # and is not always in one place


def assert_follows_the_colour_word(model):
    """The model has learned `write_captioned_shapes`, in a wording that it has not seen too."""
    for wording in ("a {} square", "nice picture of a {} bar"):
        for channel, colour in enumerate(COLOURS):
            images = model.sample(20, prompt=wording.format(colour), seed=3)
            assert (colours_of(images) == channel).float().mean() > 0.65  # chance is a third
    assert model.sample(20, prompt="a red square").std(0).mean() > 0.005  # the noise counts


def assert_only_overfits(run):
    """So few examples may well be learned by heart, but nothing else is wrong."""
    for warning in impasto.info(run)["warnings"]:
        assert "overfitting" in warning or "by heart" in warning, warning


class WithoutFloat64(torch.overrides.TorchFunctionMode):
    """Refuses what MPS would: float64 that is moved to, or made on, a device that is passed in."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if getattr(result, "dtype", None) == torch.float64:
            given = (*args, *(kwargs or {}).values())
            assert not any(isinstance(own, torch.device) for own in given), function
        return result


def rows_of(run):
    """The log, without the one number that depends on the clock."""
    rows = impasto.Run(Path(run)).metrics()
    return [{key: v for key, v in row.items() if key != "images_per_second"} for row in rows]


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


ONE_ROLL = {"parts": "none", "metre": "4/4", "pitches": (33, 96)}
"""Settings of MIDI data without parts."""
