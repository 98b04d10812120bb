"""Translation at the picture's own resolution and in its own units, from training to the files."""

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from support.networks import tiny_backbone
from support.runs import assert_same_bits, final_state, stopped_at
from support.tiny import train_tiny

import impasto
from impasto import UserError
from impasto.nn.resampling import enlarged

SMALL = {"train.batch_size": 8, "train.device": "cpu", "data.patch": 16, "log.every": 50}
SMALL |= {"model.network": {"type": "restorer", "widths": [16], "patch": 1}}
SMALL |= {"optimizers.generator.lr": 0.01}
CALIBRATED = {"imagej": True, "resolution": (4, 4)}


def field(seed, size=(40, 48)):
    """A smooth picture of two channels, and a dim and noisy exposure of it."""
    random = np.random.default_rng(seed)
    coarse = torch.from_numpy(random.uniform(0, 1, (1, 2, size[0] // 8, size[1] // 8)))
    light = enlarged(coarse, 8)[0].clamp(0, 1).numpy() * [[[2000]], [[500]]]
    return (100 + light / 5 + random.normal(0, 25, light.shape)).clip(0).astype("u2"), (
        300 + light
    ).astype("u2")


@pytest.fixture(scope="module")
def fields(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    for number, split in enumerate(["train"] * 6 + ["test"] * 2):
        for end, picture in zip("AB", field(number, (40, 40 + 8 * (number % 2))), strict=True):
            (folder / f"{split}{end}").mkdir(exist_ok=True)
            about = {"axes": "CYX", "unit": "um"}
            tifffile.imwrite(
                folder / f"{split}{end}/{number}.tif", picture, metadata=about, **CALIBRATED
            )
    return folder


@pytest.fixture(scope="module")
def denoiser(fields, tmp_path_factory):
    settings = SMALL | {"train.steps": 150}
    return impasto.train("pix2pix", fields, out=tmp_path_factory.mktemp("run"), settings=settings)


@pytest.fixture(scope="module")
def upscaler(shapes, tmp_path_factory):
    settings = SMALL | {"train.steps": 60, "data.patch": 8, "data.input": "shrunk2"}
    return impasto.train("pix2pix", shapes, out=tmp_path_factory.mktemp("run"), settings=settings)


def test_measurements_train_without_a_discriminator_and_get_none_later(denoiser):
    assert not any("discriminator" in name for name in final_state(denoiser))
    with pytest.raises(UserError, match="has no discriminator"):
        impasto.resume(denoiser, settings={"weights.adversarial": 1})


def test_eval_scores_the_files_that_translate_writes_beside_the_input(denoiser, fields, tmp_path):
    paths = impasto.translate(denoiser, fields / "testA", out=tmp_path)
    found = impasto.evaluate(denoiser, fields)

    def rmse(folder):
        pairs = ([tifffile.imread(f / p.name) for f in (folder, fields / "testB")] for p in paths)
        return np.mean([np.square(a.astype(float) - b).mean() for a, b in pairs]) ** 0.5

    method = found["methods"]["rmse"]
    assert found["metrics"]["rmse"] == pytest.approx(rmse(tmp_path), rel=1e-3)
    assert method["of_the_inputs"] == pytest.approx(rmse(fields / "testA"), rel=1e-3)
    assert found["metrics"]["rmse"] < 0.7 * method["of_the_rescaled_inputs"]
    assert found["metrics"]["mean_ratio"] == pytest.approx(1, abs=0.02)
    assert found["methods"]["psnr"]["of_the_inputs"] < 15  # on 0..65535 it would be 40


def test_a_stack_translates_to_a_stack_with_its_pixel_size(denoiser, tmp_path):
    stack = np.stack([field(seed)[0] for seed in range(3)])
    about = {"axes": "ZCYX", "unit": "um", "spacing": 2.5}
    tifffile.imwrite(tmp_path / "in.tif", stack, imagej=True, resolution=(8, 8), metadata=about)
    (path,) = impasto.translate(denoiser, tmp_path / "in.tif", out=tmp_path / "out")
    with tifffile.TiffFile(path) as file:
        assert (file.series[0].axes, file.series[0].dtype) == ("ZCYX", "u2")
        assert (file.pages.first.resolution, file.imagej_metadata["spacing"]) == ((8, 8), 2.5)
        written = file.asarray()
    model = impasto.load(denoiser)
    for given in (stack, stack.astype("f4"), torch.from_numpy(stack / 65_535)):
        np.testing.assert_allclose(65_535 * model.translate(given), written, atol=0.6)


def test_a_value_brighter_than_any_in_training_is_not_clipped(denoiser):
    picture = field(9)[0]
    picture[:, 10:20, 10:20] = 5000
    assert 65_535 * impasto.load(denoiser).translate(picture)[0, 0, 15, 15] > 10_000


def test_an_input_in_other_units_is_refused(denoiser, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", 60 * field(0)[0], imagej=True)
    with pytest.raises(UserError, match=r"in\.tif: it holds uint16 from .* was trained on"):
        impasto.translate(denoiser, tmp_path / "in.tif", out=tmp_path / "out")


@pytest.mark.parametrize("kind", ["imagej", "png"])
def test_eight_bit_microscope_pairs_get_the_faithful_restorer(kind, tmp_path):
    about = {"axes": "ZYX", "unit": "um", "spacing": 3}
    for side, end in enumerate("AB"):
        (tmp_path / "data" / end).mkdir(parents=True)
        stack = np.stack([field(seed)[side][0] // (3, 10)[side] for seed in range(2)]).astype("u1")
        if kind == "png":
            Image.fromarray(stack[0]).save(tmp_path / "data" / end / "0.png")
        else:
            tifffile.imwrite(tmp_path / "data" / end / "0.tif", stack, metadata=about, **CALIBRATED)
    run = impasto.train(
        "pix2pix", tmp_path / "data", out=tmp_path / "run", settings={"train.steps": 1}
    )
    assert impasto.load(run).config.network.type == "restorer"
    assert not any("discriminator" in name for name in final_state(run))
    (path,) = impasto.translate(run, tmp_path / "data" / "A", out=tmp_path / "out")
    assert path.suffix == {"png": ".png", "imagej": ".tif"}[kind]
    if kind == "imagej":
        with tifffile.TiffFile(path) as file:
            assert (file.series[0].shape, file.series[0].dtype) == ((2, 40, 48), "u1")
            assert (file.pages.first.resolution, file.imagej_metadata["spacing"]) == ((4, 4), 3)


def test_a_run_on_patches_resumes_to_the_same_bits(fields, tmp_path):
    settings = SMALL | {"train.steps": 6, "data.flip": True, "data.turns": True}
    straight = impasto.train("pix2pix", fields, out=tmp_path / "straight", settings=settings)
    with stopped_at(3):
        impasto.train("pix2pix", fields, out=tmp_path / "stopped", settings=settings)
    resumed = impasto.train("pix2pix", fields, out=tmp_path / "stopped", settings=settings)
    assert_same_bits(straight, resumed)


def test_an_upscaler_beats_bicubic_and_its_tiles_have_no_seams(upscaler, shapes):
    found = impasto.evaluate(upscaler, shapes)
    assert found["metrics"]["psnr"] > found["methods"]["psnr"]["of_the_inputs"] + 1
    model, images = impasto.load(upscaler), torch.rand(1, 3, 37, 50)
    whole = model.translate(images)
    assert whole.shape == (1, 3, 74, 100)
    torch.testing.assert_close(model.translate(images, tile=16), whole, atol=1e-5, rtol=0)


def test_samples_go_through_an_upscaler(cli, upscaler, trained, denoiser, tmp_path):
    cli("sample", trained["gan"], "--out", tmp_path / "out", "-n", 1, "--upscale", upscaler.path)
    expected = impasto.load(upscaler).translate(impasto.load(trained["gan"]).sample(1))
    written = np.array(Image.open(tmp_path / "out" / "0000.png")).transpose(2, 0, 1)
    np.testing.assert_allclose(written / 255, expected[0], atol=1 / 255)
    with pytest.raises(UserError, match="does not enlarge"):
        impasto.sample(trained["gan"], out=tmp_path / "other", upscale=denoiser)


def test_trust_reaches_the_upscaler(cli, upscaler, trained, tmp_path, monkeypatch):
    load, trusted = impasto.load, {}

    def watched(path, **options):
        trusted[str(path)] = options["trust_code"]
        return load(path, **options)

    monkeypatch.setattr(impasto, "load", watched)
    flags = "-n", 1, "--upscale", upscaler.path, "--trust-code"
    assert cli("sample", trained["gan"], "--out", tmp_path / "out", *flags).status == 0
    assert trusted[str(upscaler.path)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["upscaler", "denoiser"])
def test_onnx_has_the_enlarging_and_the_units_inside(name, request, tmp_path):
    import onnxruntime

    run = request.getfixturevalue(name)
    folder = impasto.export(run, out=tmp_path / "out", format="onnx", samples=False)
    images = (
        torch.rand(1, 3, 9, 14)
        if name == "upscaler"
        else torch.tensor(field(0)[0] / 65_535)[None].float()
    )
    session = onnxruntime.InferenceSession(folder / "a_to_b.onnx")
    (theirs,) = session.run(None, {"image": images.numpy()})
    np.testing.assert_allclose(theirs, impasto.load(run).translate(images), atol=1e-5)


def test_the_other_networks_are_unbounded_too_on_a_linear_scale(fields, tmp_path):
    settings = {"train.steps": 1, "data.margin": 0, "model.network.type": "unet"}
    model = impasto.load(train_tiny("pix2pix", fields, tmp_path / "run", settings))
    assert 65_535 * model.translate(np.full((2, 8, 8), 5000, "u2")).max() > 10_000


def test_palette_is_unsure_exactly_where_the_input_does_not_tell(tmp_path):
    """The left half of B is that of A. Its right half is dark or light, by chance."""
    for end in "AB":
        (tmp_path / "data" / end).mkdir(parents=True)
    for number in range(16):
        picture = np.full((8, 8), 1000 + 100 * (number // 2), "u2")
        tifffile.imwrite(tmp_path / f"data/A/{number}.tif", picture)
        picture[:, 4:] = (600, 2000)[number % 2]
        tifffile.imwrite(tmp_path / f"data/B/{number}.tif", picture)
    settings = {"train.steps": 200, "log.every": 100, "data.holdout": 0, "model.sampling.steps": 8}
    run = train_tiny("palette", tmp_path / "data", tmp_path / "run", settings)
    paths = impasto.translate(run, tmp_path / "data/A/8.tif", out=tmp_path / "out", n=12)
    *results, mean, spread = map(tifffile.imread, paths)
    assert [path.name for path in paths[-3:]] == ["8-11.tif", "8-mean.tif", "8-spread.tif"]
    np.testing.assert_allclose(mean, np.mean(results, 0), atol=1)
    np.testing.assert_allclose(spread, np.std(results, 0, ddof=1), atol=1)
    assert mean[:, :3].mean() == pytest.approx(1400, rel=0.1)
    assert spread[:, 5:].mean() > 4 * spread[:, :3].mean()
    assert impasto.load(run).translate(np.full((19, 30), 1400, "u2")).shape == (1, 1, 19, 30)


@pytest.mark.parametrize("judge", ["critic", "discriminator"])
def test_a_sharp_upscaler_has_a_head_start_and_resumes_across_it(judge, shapes, tmp_path):
    settings = SMALL | {"train.steps": 6, "log.every": 2, "head_start": 0.5, "data.patch": 8}
    settings |= {"data.input": "shrunk2", "weights.adversarial": 1}
    if judge == "critic":
        settings["critic"] = {"backbone": str(tiny_backbone()), "stages": 2, "width": 8}
    straight = impasto.train("pix2pix", shapes, out=tmp_path / "straight", settings=settings)
    with stopped_at(2):
        impasto.train("pix2pix", shapes, out=tmp_path / "stopped", settings=settings)
    assert_same_bits(straight, impasto.resume(tmp_path / "stopped"))
    first, *_, last = (row for row in straight.metrics() if any("/l1" in key for key in row))
    assert "generator/adversarial" in last.keys() - first.keys()
    assert ("generator/perceptual" in last) == (judge == "critic")


def test_the_detail_gain_changes_what_the_discriminator_learns(shapes, tmp_path):
    def trained(gain):
        settings = {"train.steps": 2, "detail_gain": gain}
        return train_tiny("pix2pix", shapes, tmp_path / str(gain), settings)

    with pytest.raises(AssertionError):
        assert_same_bits(trained(1), trained(4))
