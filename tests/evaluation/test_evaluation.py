"""The scores' formulas, against outside implementations; `eval`; and evaluation in training."""

import json
import math
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from support.pictures import write_noise
from support.places import PIXELS, VAE
from support.runs import assert_same_bits, rows_of, stopped_at
from support.tiny import train_tiny
from support.toys import Pixels

import impasto
from impasto.evaluation import distributions, fidelity
from impasto.evaluation.features import Backbone


def random(*shape, seed=0):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed))


def read(folder):
    paths = sorted(path for path in folder.rglob("*.png") if path.name != "grid.png")
    return torch.from_numpy(np.stack([Image.open(path) for path in paths])).permute(0, 3, 1, 2)


@pytest.mark.slow
def test_the_distances_agree_with_torchmetrics_and_prdc():
    from prdc import compute_prdc
    from torchmetrics.image.fid import FrechetInceptionDistance
    from torchmetrics.image.kid import KernelInceptionDistance

    one, other = random(90, 12).double(), random(90, 12, seed=1).double() ** 2 * 1.3
    same = torch.nn.Identity()
    same.num_features = 12
    theirs = (
        FrechetInceptionDistance(same),
        KernelInceptionDistance(same, subsets=1, subset_size=90),
    )
    for metric in theirs:
        metric.update(one, real=False)
        metric.update(other, real=True)
    assert distributions.frechet_distance(one, other) == pytest.approx(float(theirs[0].compute()))
    assert distributions.kernel_distance(one, other) == pytest.approx(float(theirs[1].compute()[0]))
    expected = compute_prdc(other.numpy(), one[:70].numpy(), nearest_k=3)
    assert 0 < expected["recall"] < expected["precision"]
    assert distributions.coverage(one[:70], other) == pytest.approx(expected["precision"])
    assert distributions.coverage(other, one[:70]) == pytest.approx(expected["recall"])


@pytest.mark.slow
def test_psnr_and_ssim_agree_with_torchmetrics():
    from torchmetrics.functional import image

    targets = random(3, 3, 20, 31)
    images = (targets + 0.2 * random(3, 3, 20, 31, seed=1)).clamp(0, 1)
    options = {"data_range": 1.0, "reduction": "none"}
    psnr = image.peak_signal_noise_ratio(images, targets, dim=(1, 2, 3), **options)
    _, ssim = image.structural_similarity_index_measure(
        images, targets, return_full_image=True, **options
    )
    torch.testing.assert_close(fidelity.psnr(images, targets), psnr)
    torch.testing.assert_close(
        fidelity.ssim(images, targets), ssim[..., 5:-5, 5:-5].mean((1, 2, 3))
    )
    assert fidelity.ssim(targets[..., :4], targets[..., :4]).tolist() == pytest.approx(
        [1] * 3, 1e-4
    )


def test_few_or_identical_images_give_a_real_score_and_a_warning(shapes):
    few = random(20, 384)
    assert distributions.frechet_distance(few, few) == pytest.approx(0, abs=1e-9)
    assert distributions.frechet_distance(few, few + 0.5) == pytest.approx(384 / 4)
    result = impasto.evaluate(torch.zeros(20, 3, 8, 8), torch.zeros(20, 3, 8, 8), backbone=Pixels())
    assert result["metrics"]["frechet_distance"] == 0
    assert "sample is small" in result["warnings"][0]


def test_files_bytes_and_floats_score_alike_and_other_ranges_are_refused(shapes, cli):
    folders = shapes / "red", shapes / "blue"
    result = json.loads(cli("eval", *folders, "--backbone", PIXELS, "--json").out)
    assert result["methods"]["recall"] == {
        "samples": 10,
        "real_samples": 10,
        "backbone": PIXELS,
        "resizing": "none, 8x8",
    }
    red, blue = map(read, folders)
    for pair in ((red, blue), (red / 255, blue / 255), (folders[0], blue)):
        assert impasto.evaluate(*pair, backbone=Pixels())["metrics"] == pytest.approx(
            result["metrics"]
        )
    for wrong in (red.float(), red / 127.5 - 1, red.int()):
        with pytest.raises(impasto.UserError, match="uint8, or as floats"):
            impasto.evaluate(wrong, blue, backbone=Pixels())


def test_real_features_are_cached_until_the_backbone_or_the_images_change(cache):
    network, images = torch.nn.Conv2d(3, 2, 8), (255 * random(40, 3, 8, 8)).byte()
    backbone, seen = Backbone(network, None, torch.device("cpu")), []
    network.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    first = backbone.cached(images)
    seen.clear()
    assert torch.equal(backbone.cached(images), first)
    assert seen == [1]
    assert not torch.equal(backbone.cached(images.flip(0)), first)
    network.bias.data += 1
    torch.testing.assert_close(backbone.cached(images), first + 1)


def test_a_hub_backbone_gives_what_transformers_does(tmp_path):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 14}
    network = transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).eval()
    network.save_pretrained(tmp_path)
    images = (255 * random(2, 3, 112, 112)).byte()
    settings = {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.3, 0.25]}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    mean, spread = torch.tensor(list(settings.values()))[:, :, None, None]
    backbone = Backbone(str(tmp_path), None, torch.device("cpu"))
    torch.testing.assert_close(
        backbone(images), network((images / 255 - mean) / spread).pooler_output
    )
    assert backbone.method(images[..., :32, :32])["resizing"] == "32x32 to 112x112, bicubic"


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """Reddish and bluish noise, in train/ and test/, and a GAN for it."""
    folder = tmp_path_factory.mktemp("noisy")
    for split, count in {"train": 30, "test": 12}.items():
        for channel, name in ((2, "blue"), (0, "red")):
            for index in range(count):
                path = write_noise(folder / "data" / split / name / f"{split}{name}{index}.png")
                pixels = np.array(Image.open(path)) // 2
                pixels[..., channel] += 100
                Image.fromarray(pixels).save(path)
    return folder / "data", train_tiny(
        "gan", folder / "data", folder / "run", {"train.steps": 2}
    ).path


@pytest.mark.parametrize(
    ("kind", "accuracy", "copies"),
    [("new", 1, 0), ("mixed up", 0, 0), ("mirrored", 1, 1), ("mean", 1, 0)],
)
def test_a_generator_is_seen_to_match_its_class_or_to_copy(noisy, kind, accuracy, copies):
    from impasto.models.gan.model import Gan

    data, run = noisy

    def sample(_, n, *, seed, label, on_batch):
        names = [{"red": "blue", "blue": "red"}[k] if kind == "mixed up" else k for k in label]
        known = {
            k: read(data / ("train" if kind == "mirrored" else "test") / k) / 255
            for k in set(names)
        }
        drawn = [
            known[k].mean(0) if kind == "mean" else known[k][i % 12] for i, k in enumerate(names)
        ]
        on_batch(torch.stack(drawn).flip(3))

    with mock.patch.object(Gan, "sample", sample):
        result = impasto.evaluate(run, data, backbone=Pixels())
    assert (result["metrics"]["class_accuracy"], result["metrics"]["copies"]) == (accuracy, copies)
    assert (result["metrics"]["recall"] == 0) == (kind == "mean")
    assert any("Memorising" in text for text in result["warnings"]) == bool(copies)
    assert result["methods"]["class_accuracy"]["of_real_images"] == 1
    assert (run / "evaluation" / "model" / "neighbours.png").exists()
    assert "class_accuracy" in (run / "report.html").read_text()


@pytest.mark.slow
def test_the_held_out_data_is_found_however_it_is_named(noisy, cli, shapes, trained, tmp_path):
    data, run = noisy

    def counts(model, folder):
        methods = impasto.evaluate(model, folder, backbone=Pixels(), n=50)["methods"]
        return methods["precision"]["real_samples"], methods.get("copies", {}).get("real_samples")

    held_out, trained_on = counts(run, data / "train")
    assert held_out + trained_on == 60 > 5 * held_out
    assert counts(run, data) == counts(run, data / "test") == (24, trained_on)
    model = shutil.copytree(run / "model", tmp_path / "model")
    assert counts(model, data / "test") == (24, None)
    assert "add --unseen" in cli("eval", model, data / "train").err
    vouched = impasto.evaluate(model, data / "train", backbone=Pixels(), n=4, unseen=True)
    assert vouched["split"] == "all"
    own = train_tiny("gan", shapes, tmp_path / "own", {"train.steps": 1, "data.holdout": 0.3})
    assert sum(counts(own, shapes)) == 20
    outcome = cli("eval", run, data, "--metrics", "copies", "-n", 4)
    assert outcome.out.split()[:4] == ["copies", "0", "4", "samples"]
    assert "Part of the data: test" in outcome.out
    assert "precision" in (run / "report.html").read_text()
    whole = train_tiny("gan", shapes, tmp_path / "whole", {"train.steps": 1, "data.holdout": 0})
    for folder in (shapes, shutil.copytree(shapes, tmp_path / "copy")):
        assert "impasto eval MODEL OTHER_FOLDER" in cli("eval", whole, folder).err


@pytest.mark.parametrize("swaps", [False, True])
def test_a_generator_is_seen_to_match_its_captions(captioned, tmp_path, swaps):
    from impasto.models.gan.model import Gan

    run = train_tiny(
        "gan+text", captioned, tmp_path, {"train.steps": 1, "data.holdout": 0.3, "data.margin": 0}
    )
    pictures = {
        path.read_text().split("\n")[0]: torch.tensor(
            np.array(Image.open(path.with_suffix(".png")))
        )
        for path in captioned.glob("*.txt")
    }

    def sample(_, n, *, seed, prompt, on_batch):
        drawn = torch.stack([pictures[text] for text in prompt]).permute(0, 3, 1, 2) / 255
        on_batch(drawn.roll(int(swaps), 1))

    with mock.patch.object(Gan, "sample", sample):
        result = impasto.evaluate(run, captioned, metrics="caption_match", backbone=Pixels())
    assert (result["metrics"]["caption_match"] > 0.8) != swaps


def test_a_tokenizers_scores_are_those_of_its_files(tokenizer, shapes, tmp_path):
    run = shutil.copytree(tokenizer / "model", tmp_path / "model")
    metrics = impasto.evaluate(run, shapes, unseen=True)["metrics"]
    impasto.reconstruct(run, shapes, out=tmp_path / "out")
    errors = ((read(shapes) / 255 - read(tmp_path / "out") / 255) ** 2).mean((1, 2, 3))
    assert metrics["psnr"] == pytest.approx(float(-10 * errors.log10().mean()), abs=0.1)
    levels = impasto.encode(run, shapes, out=tmp_path / "tokens.npz")["levels"]
    assert [metrics["usage_1"], metrics["perplexity_0"]] == [
        levels[1]["usage"],
        levels[0]["perplexity"],
    ]
    strides = (level.stride for level in impasto.load(run).levels)
    bits = sum(math.log2(own["perplexity"]) / s**2 for own, s in zip(levels, strides, strict=True))
    assert metrics["bits_per_pixel"] == pytest.approx(bits)


def test_a_priors_bits_are_its_held_out_cross_entropy(shapes, tokenizer, tmp_path):
    run = train_tiny("prior", shapes, tmp_path, {"level": 1, "data.holdout": 0.3}, tokenizer)
    nats = rows_of(run)[-1]["validation/cross_entropy_1"]
    expected = dict.fromkeys(["bits_per_token", "bits_per_token_1"], nats / math.log(2))
    assert impasto.evaluate(run, shapes)["metrics"] == pytest.approx(expected, 1e-4)


def test_a_translator_is_scored_on_pairs_or_by_its_distance_to_the_domain(tmp_path):
    for split in ("train", "test"):
        for index in range(3):
            for domain, level in {"A": 51, "B": 102}.items():
                path = write_noise(tmp_path / "data" / split / domain / f"{index}.png")
                Image.new("RGB", (8, 8), (level + index,) * 3).save(path, dpi=(len(split),) * 2)
    copying = {"train.steps": 1, "optimizers.generator.lr": 1e-12, "data.reverse": True}
    run = train_tiny("cyclegan", tmp_path / "data", tmp_path / "run", copying)
    for folder in (tmp_path / "data", tmp_path / "data" / "test"):
        metrics = impasto.evaluate(run.path / "model", folder, metrics="l1,psnr", reverse=True)[
            "metrics"
        ]
        assert [metrics["l1"], metrics["psnr"]] == pytest.approx([0.2, -20 * math.log10(0.2)], 1e-4)
    assert "l1" not in impasto.evaluate(run, tmp_path / "data", backbone=Pixels())["metrics"]
    for path in (tmp_path / "data").glob("*/B/*"):
        path.rename(path.with_stem(f"other{path.stem}"))
    for index in range(3):  # each of A twice
        shutil.copy(folder / "A" / f"{index}.png", folder / "A" / f"again{index}.png")
    result = impasto.evaluate(run, tmp_path / "data", backbone=Pixels())
    assert "l1" not in result["metrics"]
    assert [result["methods"]["recall"][key] for key in ("samples", "real_samples")] == [3, 6]
    assert result["metrics"]["frechet_distance"] == pytest.approx(12 * 0.2**2, 1e-3)
    assert result["methods"]["frechet_distance"]["of_the_inputs"] == pytest.approx(0.48, 1e-3)


def test_music_is_scored_beside_the_real(songs, tmp_path):
    result = impasto.evaluate(train_tiny("music", songs, tmp_path, {"train.steps": 1}), songs)
    assert result["methods"]["onsets_in_chord"]["of_real_music"] == 1
    assert result["methods"]["cells_on"]["of_real_music"] == pytest.approx(4 / 48)
    assert 0 <= result["metrics"].pop("tune_range") < 48  # semitones; the others are shares
    assert all(0 <= value <= 1 for value in result["metrics"].values())
    assert len(result["metrics"]) == 6 + 5 + 3 * 2  # of the rolls, of the tune, of each part


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--metrics", "FID"], "Did you mean frechet_distance"),
        (["--metrics", "copies", "--side", 32], "uses a backbone"),
        (["--reverse"], "does not take --reverse"),
        (["-n", 1], "-n 2 or more"),
        (["--backbone", "torch.nn:Linear"], "needs no arguments"),
    ],
)
def test_a_wrong_request_is_explained(noisy, cli, flags, message):
    outcome = cli("eval", noisy[1], noisy[0], *flags)
    assert outcome.status == 2
    assert message in outcome.err


@pytest.mark.slow
def test_a_score_chooses_a_gans_best_model_and_changes_no_bit(noisy, tmp_path, capsys):
    settings = {
        "evaluation": {"best": "frechet_distance", "every": 2, "backbone": PIXELS, "samples": 16}
    }
    with stopped_at(3):
        train_tiny("gan", noisy[0], tmp_path / "run", settings)
    run = impasto.resume(tmp_path / "run")
    assert_same_bits(run, train_tiny("gan", noisy[0], tmp_path / "plain"))
    scores = {row["step"]: row["evaluation/frechet_distance"] for row in rows_of(run)}
    best = impasto.info(run)["best"]
    assert (best["step"], best["score"]) == min(scores.items(), key=lambda pair: pair[1])
    again = impasto.evaluate(run.path / "best", noisy[0] / "train", n=16, backbone=PIXELS)
    assert again["metrics"]["frechet_distance"] == pytest.approx(best["score"], 1e-4)

    impasto.resume(run, settings={"train.steps": 12, "evaluation.best": "class_accuracy"})
    assert "best/ is chosen by evaluation/class_accuracy" in capsys.readouterr().err
    highest = max(row.get("evaluation/class_accuracy", 0) for row in rows_of(run))
    assert impasto.info(run)["best"]["score"] == highest
    impasto.resume(run, settings={"train.steps": 14, "evaluation.side": 16})
    assert impasto.info(run)["best"]["step"] == 14


@pytest.mark.slow(but=["diffusion+latent", "munit", "*VaeRecipe"])
@pytest.mark.parametrize("name", ["prior+text", "diffusion+latent", "vqgan", "munit", "music", VAE])
def test_every_family_is_scored_in_training(name, shapes, captioned, tokenizer, tmp_path):
    own = {"metrics": "all", "samples": 4} | (
        {} if name in ("vqgan", "music") else {"backbone": PIXELS}
    )
    settings = {"evaluation": own, "train.steps": 2, "data.holdout": 0.5}
    run = train_tiny(name, captioned if "text" in name else shapes, tmp_path, settings, tokenizer)
    scores = [value for key, value in rows_of(run)[-1].items() if key.startswith("evaluation/")]
    assert len(scores) >= 3
    assert all(map(math.isfinite, scores))


def test_an_evaluation_that_fails_later_stops_nothing(noisy, tmp_path, capsys):
    from impasto.models.gan.model import Gan

    with mock.patch.object(Gan, "sample", side_effect=RuntimeError("out of memory")):
        assert train_tiny("gan", noisy[0], tmp_path, {"evaluation.metrics": "copies"}).step == 8
    assert "at step 8, there is no evaluation" in capsys.readouterr().err


def test_an_evaluation_that_cannot_work_is_refused_before_training(shapes, tmp_path):
    wrong = {"There is no score": {"best": "psnr"}, "needs evaluation.metrics": {"every": 2}}
    wrong["Cannot import"] = {"metrics": "all", "backbone": "gone.py:Net"}
    wrong["fails on images"] = {"metrics": "all", "backbone": "torch.nn:MSELoss"}
    for message, own in wrong.items():
        with pytest.raises(impasto.UserError, match=message):
            train_tiny("gan", shapes, tmp_path / "run", {"evaluation": own, "data.holdout": 0.3})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (lambda images: images, None),
        (lambda images: images[:1] + images / 100, "Mode collapse"),
        (lambda images: images + 0.5, "share a look"),
    ],
)
def test_a_low_recall_is_told_as_a_collapse_or_as_a_shared_flaw(trained, tmp_path, change, warning):
    def flat(colours):
        return (0.4 * colours)[:, :, None, None].expand(-1, -1, 8, 8)

    for index, image in enumerate(flat(random(120, 3))):
        split = "train" if index < 20 else "test"
        (folder := tmp_path / split / ("red", "blue")[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray((255 * image).byte().permute(1, 2, 0).numpy()).save(folder / f"{index}.png")
    drawn = change(flat(random(100, 3, seed=1)))

    def sample(_, n, *, label, seed, on_batch):
        on_batch(drawn)

    with mock.patch("impasto.models.gan.model.Gan.sample", sample):
        backbone = torch.nn.AdaptiveAvgPool2d(1)
        found = impasto.evaluate(trained["gan"], tmp_path, metrics="recall", backbone=backbone)
    assert [warning in text for text in found["warnings"]] == [True] * bool(warning)
