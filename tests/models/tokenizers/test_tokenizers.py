"""dvae, vqvae and vqgan as their users meet them, and the commands around token files."""

import math
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from support.pictures import write_noise, write_shapes
from support.runs import (
    after_each_step,
    assert_same_bits,
    final_state,
    rows_of,
    snapshot,
    stopped_at,
)
from support.tiny import train_tiny

import impasto
from impasto import Budget, DataSpec, UserError
from impasto.engine.clock import step_reached
from impasto.models.tokenizers.dvae import recipe as dvae_recipe
from impasto.planning.config import recipe_class
from impasto.storage.model_folder import save_model


def read(*paths):
    pixels = np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255


def last_scores(run):
    return {key.removeprefix("validation/"): value for key, value in rows_of(run)[-1].items()}


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    folder = tmp_path_factory.mktemp("split")
    write_shapes(folder / "train", 30, 16)
    write_shapes(folder / "val", 35, 16)
    return folder


@pytest.mark.slow(but=["16"])
@pytest.mark.parametrize("size", [16, 48])
def test_with_its_defaults_a_dvaes_hard_tokens_beat_the_mean_image(split, tmp_path, size):
    settings = {"data.size": size, "train.steps": 60, "train.batch_size": 8}
    scores = last_scores(impasto.train("dvae", split, out=tmp_path, settings=settings))
    images = read(*split.glob("val/*/*.png"))
    assert scores["mse"] < images.var(0).mean() / 2
    assert scores["perplexity_0"] > 4
    assert impasto.info(tmp_path)["best"]["score"] <= scores["mse"]


def test_the_temperature_follows_the_global_step_through_a_resume_to_its_floor(shapes, tmp_path):
    settings = {"temperature": {"start": 2, "rate": 0.2, "floor": 0.3}, "log.every": 1}
    run = train_tiny("dvae", shapes, tmp_path, settings)
    impasto.resume(run, settings={"train.steps": 14})
    expected = [max(0.3, 2 * math.exp(-0.2 * step)) for step in range(14)]
    assert [row["temperature"] for row in rows_of(run)] == pytest.approx(expected)


def test_the_kl_is_not_computed_at_weight_zero_and_does_not_grow_with_the_image(shapes, tmp_path):
    with mock.patch.object(dvae_recipe, "kl_from_uniform", side_effect=AssertionError):
        assert (
            "main/kl"
            not in rows_of(train_tiny("dvae", shapes, tmp_path / "0", {"kl_weight": 0}))[0]
        )
    settings = {"kl_weight": 1, "data.size": 32, "crop": None, "loss": "smooth_l1"}
    row = rows_of(train_tiny("dvae", shapes, tmp_path / "1", settings))[0]
    assert 0 < row["main/kl"] <= math.log(16)


@pytest.mark.slow(but=["dvae"])
@pytest.mark.parametrize("recipe", ["dvae", "vqvae"])
def test_logged_scores_are_those_of_the_whole_dataset_at_any_batch_size(recipe, split, tmp_path):
    logged = []
    for micro in (1, 64):
        settings = {"train.steps": 1, "train.batch_size": 64, "train.micro_batch_size": micro}
        run = train_tiny(recipe, split, tmp_path / str(micro), settings)
        logged.append(last_scores(run))
    model, images = impasto.load(run), read(*split.glob("val/*/*.png"))
    expected = {"psnr": -10 * (model.reconstruct(images) - images).square().mean().log10().item()}
    for number, tokens in enumerate(model.encode(images)):
        shares = tokens.unique(return_counts=True)[1] / tokens.numel()
        expected[f"usage_{number}"] = len(shares) / 16
        expected[f"perplexity_{number}"] = (-(shares * shares.log()).sum()).exp().item()
    for scores in logged:
        assert {key: scores[key] for key in expected} == pytest.approx(expected, 1e-3)


def test_a_collapsed_codebook_is_told_with_a_remedy(shapes, tmp_path, capsys):
    train_tiny("vqvae", shapes, tmp_path / "healthy")
    assert "collapsed" not in capsys.readouterr().err
    with after_each_step(lambda learner: learner.recipe.model.codebook(0)[1:].fill_(1e3)):
        train_tiny("vqvae", shapes, tmp_path / "collapsed")
    told = capsys.readouterr().err
    assert "level 0 has collapsed: the held-out images use 1 of its 16 codes" in told
    assert "patience" in told


@pytest.mark.slow(but=["compact"])
@pytest.mark.parametrize("network", ["compact", "rezero", "unitable"])
def test_any_network_takes_any_number_of_levels_and_rates(network, split, tmp_path):
    settings = {"model.network": {"type": network, "width": 8}, "model.rates": [4, 2, 2]}
    settings |= {"model.network.patch": 2} if network == "compact" else {}
    model = impasto.load(train_tiny("vqvae", split, tmp_path, settings | {"crop": None}))
    images = torch.rand(2, 3, 33, 47)
    tokens = model.encode(images)
    assert [level.shape[1:] for level in tokens] == [(12, 12), (6, 6), (3, 3)]
    assert model.decode(tokens).shape == (2, 3, 48, 48)
    torch.testing.assert_close(model.reconstruct(images)[:1], model.reconstruct(images[:1]))


def test_fine_tuning_keeps_the_codebook_and_the_range_of_pixels(tokenizer, split, tmp_path):
    settings = {"train.init": str(tokenizer), "train.steps": 1, "model.quantizer.patience": 0}
    before, after = map(impasto.load, (tokenizer, train_tiny("vqvae", split, tmp_path, settings)))
    assert torch.equal(before.pixels.spread, after.pixels.spread)
    assert (before.codebook(0) - after.codebook(0)).abs().median() < 0.02


@pytest.mark.slow
def test_the_discriminator_starts_late_and_does_not_ruin_the_reconstructions(split, tmp_path):
    both = {"train.steps": 160, "validation.every": 20, "log.every": 20, "crop": None}
    late = {"adversarial": {"start": 80, "ramp_steps": 10}}
    rows = rows_of(train_tiny("vqgan", split, tmp_path / "gan", both | late))
    fsq = {"model.quantizer": {"type": "fsq", "levels": [4, 3, 3]}}
    plain = rows_of(train_tiny("vqvae", split, tmp_path / "plain", both | fsq))
    assert ["discriminator/loss" in row for row in rows] == [False] * 4 + [True] * 4
    assert ["main/adaptive_weight" in row for row in rows] == [False] * 4 + [True] * 4
    errors = [row["validation/mse"] for row in rows]
    assert errors[:4] == pytest.approx([row["validation/mse"] for row in plain[:4]], 0.1)
    assert max(errors[4:]) < 1.5 * errors[3]


def test_a_timed_run_allows_for_a_phase_that_starts_late():
    assert step_reached({0: 0.1, 100: 0.5}, 5) == 50
    assert step_reached({0: 0.1, 100: 0.5}, 20) == 120
    assert step_reached({7: 10.0}, 1) == 8


@pytest.mark.slow(but=["ResNet"])
@pytest.mark.parametrize("kind", ["ResNet", "Dinov2"])
def test_a_perceptual_backbone_shapes_the_training_and_stays_frozen(kind, shapes, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1}
    if kind == "ResNet":
        sizes = {"embedding_size": 4, "hidden_sizes": [8, 8], "depths": [1, 1]}
    backbone = getattr(transformers, f"{kind}Model")(
        getattr(transformers, f"{kind}Config")(**sizes)
    )
    backbone.save_pretrained(tmp_path / "backbone")
    settings, learners = {"perceptual.backbone": str(tmp_path / "backbone")}, []
    with after_each_step(learners.append):
        run = train_tiny("vqgan", shapes, tmp_path / "run", settings)
    torch.testing.assert_close(
        learners[0].recipe.perceptual.backbone.network.state_dict(), backbone.state_dict()
    )
    without = rows_of(train_tiny("vqgan", shapes, tmp_path / "without"))
    assert rows_of(run)[0]["main/perceptual"] > 0
    (stored,) = (key for key in final_state(run) if "backbone" in key)
    assert stored.endswith("fingerprint")
    assert rows_of(run)[-1]["main/error"] != without[-1]["main/error"]
    with stopped_at(3):
        train_tiny("vqgan", shapes, tmp_path / "resumed", settings)
    assert_same_bits(run, impasto.resume(tmp_path / "resumed"))


def test_a_backbone_that_cannot_be_had_is_explained(shapes, tmp_path):
    settings = {"perceptual.backbone": str(shapes)}
    with pytest.raises(UserError, match=r"cannot be loaded.*hf download"):
        train_tiny("vqgan", shapes, tmp_path / "run", settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("recipe", ["dvae", "vqvae", "vqgan"])
@pytest.mark.parametrize("side", [64, 100, 256, 1024])
@pytest.mark.parametrize("flops", [1e9, 1e13, 1e19])
def test_large_images_get_at_least_512_codes_and_a_rate_of_4(recipe, side, flops):
    spec = DataSpec(channels=3, height=side, width=side)
    model = recipe_class(recipe).defaults(spec, Budget(flops, "cpu", 1000), {})["model"]
    assert model.get("quantizer", model)["codes"] >= 512
    assert model.get("rates", [model.get("rate")])[0] >= 4


def test_images_of_any_size_go_through_a_token_file_and_back(cli, tokenizer, tmp_path):
    sizes = {"a.png": (70, 110), "a.jpg": (33, 47), "deep/er/b.png": (1, 3)}
    for name, size in sizes.items():
        write_noise(tmp_path / "in" / name, size, "L" if "deep" in name else "RGB")
    (tmp_path / "in" / "broken.png").write_bytes(b"no")
    file = tmp_path / "tokens.npz"
    encoded = cli("encode", tokenizer, tmp_path / "in", "--out", file)
    assert "broken.png" in encoded.err
    assert "of 16 codes in use" in encoded.out
    with np.load(file, allow_pickle=False) as arrays:
        assert sorted(arrays["names"]) == sorted(sizes)
        assert (arrays["level_0"].shape, arrays["level_1"].shape) == ((3, 36, 56), (3, 18, 28))
    assert cli("decode", tokenizer, file, "--out", tmp_path / "decoded").status == 0
    assert cli("reconstruct", tokenizer, tmp_path / "in", "--out", tmp_path / "both").status == 0
    for name, size in zip(("a.png.png", "a.jpg.png", "deep/er/b.png"), sizes.values(), strict=True):
        decoded, both = (read(tmp_path / folder / name) for folder in ("decoded", "both"))
        assert decoded.shape[2:] == size
        assert torch.equal(decoded, both)
    (small,) = impasto.reconstruct(
        tokenizer, tmp_path / "in/a.jpg", out=tmp_path / "s", resize=True
    )
    assert read(small).shape[2:] == (8, 8)


def test_reconstructions_on_disk_resemble_their_originals(tokenizer, shapes, tmp_path):
    paths = impasto.reconstruct(tokenizer, shapes, out=tmp_path)
    originals = read(*(shapes / path.relative_to(tmp_path) for path in paths))
    assert (read(*paths) - originals).square().mean() < originals.var(0).mean() / 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"level_0": np.full((1, 4, 4), 16)}, "code 16, which is out of range"),
        ({"level_1": np.full((1, 2, 2), -1)}, "code -1, which is out of range"),
        ({"level_0": np.zeros((1, 4, 4))}, "Give integers"),
        ({"level_0": np.zeros((4, 4), int)}, "(N, h, w)"),
        ({"level_0": np.zeros((1, 6, 4), int)}, "do not fit this tokenizer"),
        ({"level_1": None}, "has 2 levels, but the tokens have 1"),
        ({"level_0": None}, "no array level_0"),
        ({"tokenizer": np.array("0" * 64)}, "another tokenizer"),
        ({"format_version": np.array(2)}, "Upgrade impasto"),
        ({"names": np.array(["../up.png"])}, "no path inside a folder"),
        ({"names": np.array(["/top.png"])}, "no path inside a folder"),
        ({"names": np.array(["a", "b"])}, "not as many names"),
        ({"names": np.array([{}], object)}, "Cannot read"),
        ({"sizes": np.array([[9, 8]])}, "do not fit its tokens"),
    ],
)
def test_a_bad_token_file_is_refused(cli, tokenizer, shapes, tmp_path, change, message):
    impasto.encode(tokenizer, shapes / "red" / "0.png", out=tmp_path / "good.npz")
    with np.load(tmp_path / "good.npz") as good:
        arrays = {name: a for name, a in (dict(good) | change).items() if a is not None}
    np.savez(tmp_path / "bad.npz", **arrays)
    outcome = cli("decode", tokenizer, tmp_path / "bad.npz", "--out", tmp_path / "out")
    assert outcome.status == 2
    assert message in outcome.err
    assert not (tmp_path / "out").exists()


def test_a_users_own_arrays_decode_with_a_warning(cli, tokenizer, tmp_path):
    levels = {"level_0": np.ones((2, 4, 6), np.uint16), "level_1": np.ones((2, 2, 3), np.uint8)}
    np.savez(tmp_path / "own.npz", **levels)
    outcome = cli("decode", tokenizer, tmp_path / "own.npz", "--out", tmp_path / "out")
    assert "cannot be checked" in outcome.err
    assert read(tmp_path / "out/0000.png", tmp_path / "out/0001.png").shape == (2, 3, 8, 12)


def test_commands_refuse_the_wrong_model_and_overwrite_nothing(
    cli, tokenizer, trained, shapes, tmp_path
):
    data, file = shutil.copytree(shapes, tmp_path / "data"), tmp_path / "tokens.npz"
    file.write_text("precious")
    before = snapshot(tmp_path)
    for message, words in {
        "has no tokens": ("encode", trained["gan"], data, "--out", tmp_path / "new.npz"),
        "Train a prior": ("sample", tokenizer, "--out", tmp_path / "new"),
        "--overwrite": ("encode", tokenizer, data, "--out", file),
        "like tokens.npz.": ("encode", tokenizer, data, "--out", tmp_path / "new"),
        "cut off": ("decode", tokenizer, file, "--out", tmp_path / "new"),
        "No such file": ("decode", tokenizer, tmp_path / "no.npz", "--out", tmp_path / "new"),
        "replace the input": ("reconstruct", tokenizer, data, "--out", data, "--overwrite"),
    }.items():
        outcome = cli(*words)
        assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert snapshot(tmp_path) == before


def test_bad_tensors_and_bad_weights_are_refused(tokenizer, tmp_path):
    model = impasto.load(tokenizer)
    for images in (torch.rand(3, 8, 8), torch.rand(1, 1, 8, 8), 2 + torch.rand(1, 3, 8, 8)):
        with pytest.raises(UserError, match="Give images as"):
            model.encode(images)
    with pytest.raises(UserError, match="does not have"):
        model.decode(model.encode(torch.rand(1, 3, 8, 8)), size=(16, 8))
    model.projections[0].bias[0] = torch.nan
    save_model(model, tmp_path, step=0)
    with pytest.raises(UserError, match="not finite"):
        impasto.load(tmp_path).encode(torch.rand(1, 3, 8, 8))


@pytest.mark.slow
def test_by_default_the_discriminator_joins_a_third_into_a_timed_run_and_stays(shapes, tmp_path):
    auto = {"adversarial": {"start": "auto", "ramp_steps": "auto"}, "log.every": 1}
    learners = []
    with after_each_step(learners.append):
        run = train_tiny(
            "vqgan", shapes, tmp_path, auto | {"train.steps": None, "train.minutes": 0.02}
        )
    start, end = max(1, learners[0].planned_steps // 3), max(run.step, learners[0].planned_steps)
    impasto.resume(run, settings={"train.steps": end + 5})
    judged = [row["step"] for row in rows_of(run) if "discriminator/loss" in row]
    assert judged == list(range(start + 1, end + 6))


def test_fine_tuning_names_settings_that_change_what_the_weights_mean(shapes, tmp_path, capsys):
    settings = {"train.init": train_tiny("vqgan", shapes, tmp_path / "first"), "train.steps": 1}
    settings |= {"model.quantizer.levels": [5, 5, 5], "adversarial.start": 9}
    impasto.train("vqgan", shapes, out=tmp_path / "second", settings=settings)
    said = capsys.readouterr().err
    assert "other settings: model.quantizer.levels=[4, 3, 3]" in said
    assert "starts at step 9, which this run does not reach" in said
