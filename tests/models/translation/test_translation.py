"""The translation methods' own mathematics, and the `translate` command."""

import math
from unittest import mock

import imagecodecs
import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from PIL import Image
from support.exports import shaken
from support.pictures import write_noise, write_shapes
from support.runs import final_state, rows_of
from support.tiny import train_tiny
from torch import nn
from torch.nn.functional import instance_norm, layer_norm

import impasto
from impasto.core.seeds import Noise, forked
from impasto.engine.validator import Validator
from impasto.inference import tiling
from impasto.io.writing.pictures import save_deep_png
from impasto.models.translation.cut import choose_places, patch_nce
from impasto.models.translation.networks.blocks import conv
from impasto.models.translation.networks.norms import AdaptiveLayerInstanceNorm
from impasto.models.translation.networks.resnet import Resnet
from impasto.models.translation.networks.unet import PairedUNet
from impasto.nn.adversary.image_pool import ImagePool

METHODS = ["pix2pix", "cyclegan", "cut", "ugatit", "munit"]


@pytest.fixture(scope="module")
def runs(shapes, tmp_path_factory):
    """Each method, from blue squares to red ones: its run, and what previews it."""
    settings = {"train.steps": 10, "data.margin": 0, "optimizers.generator.lr": 4e-3}

    class TrainedOnFirstUse(dict):
        def __missing__(self, name):
            with mock.patch.object(Validator, "preview", autospec=True) as spy:
                run = train_tiny(name, shapes, tmp_path_factory.mktemp(name), settings)
            self[name] = run.path, spy.call_args.args[0]
            return self[name]

    return TrainedOnFirstUse()


def read(path):
    with Image.open(path) as picture:
        return np.asarray(picture)


def test_a_full_pool_swaps_half_and_holds_what_it_took():
    pool = ImagePool(20, (1, 1, 1))

    def exchange(step):
        fakes = torch.arange(4.0 * step, 4 * step + 4).view(4, 1, 1, 1)
        return fakes, pool.exchange(fakes, Noise(step, rows=range(4), total=4))

    swapped = 0
    for step in range(205):
        before, (fakes, seen) = pool.images.clone(), exchange(step)
        pool.commit(applied=True)
        old = seen != fakes
        assert step >= 5 or not old.any()
        assert torch.isin(seen[old], before).all()
        assert torch.isin(pool.images, fakes).any() == (step < 5 or bool(old.any()))
        swapped += int(old.sum())
    assert swapped == pytest.approx(400, abs=45)
    before = pool.images.clone()
    exchange(999)
    pool.commit(applied=False)
    assert torch.equal(pool.images, before)


@given(st.integers(1, 40), st.integers(0, 300), st.floats(0, 1, exclude_max=True, width=32))
def test_the_places_of_a_contrast_are_distinct_and_inside(count, spare, uniform):
    places = choose_places(torch.full((1, count), uniform), count + spare)[0].tolist()
    assert places == sorted(set(places))
    assert 0 <= places[0] <= places[-1] < count + spare


def test_patch_nce_has_its_closed_form_and_keeps_images_apart():
    vectors = torch.eye(6).expand(3, 6, 6)
    assert patch_nce(vectors, vectors, 0.5) == pytest.approx(math.log(1 + 5 * math.exp(-2)))


@pytest.mark.parametrize(("rho", "norm"), [(1.0, instance_norm), (0.0, None)])
def test_adalin_lies_between_instance_norm_and_layer_norm(rho, norm):
    x = torch.randn(2, 3, 64, 64) * torch.tensor([1, 2, 5])[:, None, None] + torch.rand(3, 1, 1)
    expected = norm(x) if norm else layer_norm(x, x.shape[1:])
    found = AdaptiveLayerInstanceNorm(3, rho)(x, torch.tensor(2.0), torch.tensor(1.0))
    torch.testing.assert_close(found, 2 * expected + 1, atol=2e-3, rtol=0)


@pytest.mark.parametrize("padding", ["reflect", "zeros"])
@pytest.mark.parametrize("channels", [(3, 10), (10, 3)])
def test_an_outer_convolution_trains_as_the_plain_one_it_is(padding, channels):
    layer, x = conv(*channels, 7, padding, bias=True), torch.randn(2, channels[0], 9, 12)
    torch.testing.assert_close(layer.train()(x), layer.eval()(x))


def test_cyclegans_three_passes_and_losses_are_those_of_the_paper(runs):
    recipe = runs["cyclegan"][1].learner.recipe
    g, f, weights = recipe.model.a_to_b, recipe.model.b_to_a, recipe.config.weights
    a, b = torch.rand(2, 3, 3, 8, 8) * 2 - 1
    step = impasto.Step(0, Noise(0, rows=range(3), total=3))

    def squared(domain, x, target):
        return (recipe.discriminators[domain](x, impasto.Condition()) - target).square().mean()

    expected = {"adversarial_a": squared("a", f(b), 1), "adversarial_b": squared("b", g(a), 1)}
    for name, (x, there, back) in {"a": (a, g, f), "b": (b, f, g)}.items():
        expected[f"cycle_{name}"] = weights.cycle * (back(there(x)) - x).abs().mean()
        expected[f"identity_{name}"] = weights.identity * (back(x) - x).abs().mean()
    results = {"a": a, "b": b} | recipe.generate(a, b, step)
    torch.testing.assert_close(recipe.generator_losses(results, step), expected)
    with mock.patch.object(recipe, "pools", nn.ModuleDict()):
        terms = recipe.discriminator_losses(results, step)
    torch.testing.assert_close(terms["b_real"], squared("b", b, 1) / 2)
    torch.testing.assert_close(terms["a_fake"], squared("a", f(b), 0) / 2)


def test_rates_stay_flat_then_fall_to_their_target_and_every_term_is_logged(shapes, tmp_path):
    schedule = {"warmup_steps": 0, "hold": 0.5, "final": 2e-4}
    own = {f"optimizers.generator.schedule.{key}": value for key, value in schedule.items()}
    own |= {"optimizers.generator.lr": 1e-3, "log.every": 1}
    rows = rows_of(train_tiny("cyclegan", shapes, tmp_path, own))
    assert [row["lr/generator"] for row in rows] == pytest.approx([1e-3] * 5 + [8e-4, 6e-4, 4e-4])
    terms = [f"generator/{t}_{d}" for t in ("adversarial", "cycle", "identity") for d in "ab"]
    assert rows[0]["generator/loss"] == pytest.approx(sum(rows[0][term] for term in terms))
    assert final_state(tmp_path)["recipe/pools.a.count"] == 12


@pytest.mark.slow
def test_without_pairs_it_learns_to_recolour_in_place_and_gives_no_warning(shapes, tmp_path):
    settings = {"train.steps": 300, "train.batch_size": 4, "data.holdout": 0.3, "log.every": 50}
    settings |= {
        "optimizers.generator.eps": 1e-8,
        "optimizers.generator.lr": 2e-3,
        "data.layout": "unpaired",
    }
    run = train_tiny("cyclegan", shapes, tmp_path, settings)
    blue = torch.from_numpy(np.stack([read(path) for path in (shapes / "blue").iterdir()]))
    blue = blue.permute(0, 3, 1, 2) / 255
    red, _, still_blue = impasto.load(run).translate(blue).unbind(1)
    is_square = blue[:, 2] > 0
    assert red[is_square].mean() > 0.5 > 0.25 > still_blue[is_square].mean()
    assert red[~is_square].mean() < 0.2
    assert rows_of(run)[-1]["validation/variety"] > 0.3
    assert not impasto.info(run)["warnings"]


def test_rho_stays_a_share(runs):
    shares = [v for key, v in final_state(runs["ugatit"][0]).items() if key.endswith("rho")]
    assert all(((share >= 0) & (share <= 1)).all() for share in shares)
    assert any((share < 0.05).any() for share in shares)  # some lie at the bound


@pytest.mark.parametrize("name", METHODS)
def test_a_translation_equals_the_preview_alone_or_in_a_batch(runs, name):
    run, observer = runs[name]
    with observer.exported():
        sheets = observer.sheets()
    model = impasto.load(run, device="cpu")
    assert len(sheets) == (4 if model.is_two_way else 2)
    for title, sheet in sheets.items():
        rows = dict(zip(sheet.row_labels, sheet.images.split(sheet.columns), strict=True))
        inputs, reverse = rows["input"].clamp(0, 1), title.endswith("to_a")
        together = model.translate(inputs, reverse=reverse)
        shown = rows["result, seed 0" if name == "munit" else "result"].clamp(0, 1)
        torch.testing.assert_close(together, shown, atol=1e-4, rtol=0)
        assert torch.equal(model.translate(inputs[-1:], reverse=reverse), together[-1:])
        assert ("attention" in rows) == (name == "ugatit")


@pytest.mark.slow(but=["pix2pix", "cyclegan"])
@pytest.mark.parametrize("name", METHODS)
def test_any_size_comes_back_at_that_size(runs, cli, tmp_path, name):
    sizes = {"a.png": (70, 110), "deep/b.jpg": (33, 47), "c.png": (1, 1), "d.png": (2, 300)}
    for file, size in sizes.items():
        write_noise(tmp_path / "in" / file, size)
    for number, flags in enumerate([(), ("--resize",), ("--tile", 32)]):
        out = tmp_path / str(number)
        assert cli("translate", runs[name][0], tmp_path / "in", "--out", out, *flags).status == 0
        for file, size in sizes.items():
            assert read((out / file).with_suffix(".png")).shape == (*size, 3)


def test_full_ugatit_works_at_its_one_size_for_any_picture(shapes, cli, tmp_path):
    run = train_tiny(
        "ugatit", shapes, tmp_path / "run", {"model.network.light": False, "train.steps": 1}
    )
    cli("translate", run, write_noise(tmp_path / "a.png", (9, 30)), "--out", tmp_path / "o")
    assert read(tmp_path / "o" / "a.png").shape == (9, 30, 3)
    with pytest.raises(impasto.UserError, match="Leave --native out"):
        impasto.translate(run, tmp_path / "a.png", out=tmp_path / "native", native=True)


def test_styles_are_random_shared_or_those_of_an_example(runs, cli, shapes, tmp_path):
    for name in "ab":
        (tmp_path / "in").mkdir(exist_ok=True)
        (tmp_path / "in" / f"{name}.png").write_bytes((shapes / "blue" / "0.png").read_bytes())

    model = tmp_path / "model"  # so briefly trained, a model would hardly heed its style
    shaken(impasto.load(runs["munit"][0]), model, spread=0.1)

    def translated(*flags):
        out = tmp_path / str(len(list(tmp_path.iterdir())))
        assert cli("translate", model, tmp_path / "in", "--out", out, *flags).status == 0
        return {path.stem: path.read_bytes() for path in out.iterdir()}

    three, varied = translated("-n", 3), translated("--vary")
    assert len({three[f"a-{number}"] for number in range(3)}) == 3
    assert three["a-2"] == three["b-2"] == translated("--seed", 2)["a"]
    assert varied["a"] != varied["b"]
    examples = shapes / "red" / "0.png", write_noise(tmp_path / "example.png", (50, 70), "L")
    assert len({translated("--style", example)["a"] for example in examples}) == 2
    (tmp_path / "in" / "more").mkdir()
    (tmp_path / "in" / "b.png").rename(tmp_path / "in" / "more" / "a.png")
    namesakes = impasto.translate(model, tmp_path / "in", out=tmp_path / "namesakes", vary=True)
    assert len({path.read_bytes() for path in namesakes}) == 2


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("pix2pix", ["--reverse"], "only from A to B"),
        ("cyclegan", ["-n", 2], "one result for each"),
        ("cyclegan", ["--seed", 2], "does not take --seed"),
        ("cut", ["--tile", 0], "tile of 0"),
        ("munit", ["-n", 0], "1 or more"),
        ("munit", ["--style", "gone.png"], "does not exist"),
        ("munit", ["--style", "gone.png", "--seed", 1], "for random styles"),
    ],
)
def test_what_a_model_cannot_do_is_refused(runs, cli, shapes, tmp_path, name, flags, message):
    outcome = cli("translate", runs[name][0], shapes, "--out", tmp_path / "out", *flags)
    assert outcome.status == 2
    assert message in outcome.err
    assert not (tmp_path / "out").exists()


def test_other_models_point_to_their_own_command(runs, trained, cli, shapes, tmp_path):
    assert "impasto translate" in cli("sample", runs["cut"][0], "--out", tmp_path).err
    assert "Use a pix2pix" in cli("translate", trained["gan"], shapes, "--out", tmp_path).err


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("cut", {"model.network": "unet"}, "no features"),
        ("ugatit", {"model.network": "resnet"}, "no attention"),
        ("munit", {"weights.perceptual": 1}, "need each other"),
        ("cyclegan", {"discriminator": {"type": "patch", "layers": 3}}, "fewer layers"),
    ],
)
def test_settings_that_cannot_work_are_refused(shapes, tmp_path, name, settings, message):
    with pytest.raises(impasto.UserError, match=message):
        train_tiny(name, shapes, tmp_path, settings)


def test_fine_tuning_starts_from_the_weights_and_keeps_the_direction(runs, shapes, tmp_path):
    swapped = train_tiny(
        "cut", shapes, tmp_path / "first", {"data.reverse": True, "train.steps": 1}
    )
    again = train_tiny("cut", shapes, tmp_path / "again", {"train.init": swapped, "train.steps": 1})
    assert impasto.info(again)["domains"]["swapped"]
    still = {"train.init": runs["cyclegan"][0], "train.steps": 1, "optimizers.generator.lr": 1e-9}
    tuned = impasto.load(train_tiny("cyclegan", shapes, tmp_path / "run", still))
    torch.testing.assert_close(tuned.state_dict(), impasto.load(runs["cyclegan"][0]).state_dict())
    with pytest.raises(impasto.UserError, match="which cut does not train"):
        train_tiny("cut", shapes, tmp_path / "cut", still)


@pytest.mark.slow(but=["1", "4"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_sixteen_bits_go_in_and_come_out(tmp_path, channels):
    mode = {1: "L", 3: "RGB", 4: "RGBA"}[channels]
    for domain in "AB":
        write_noise(tmp_path / "data" / domain / "a.png", mode=mode)
    copying = {"train.steps": 1, "optimizers.generator.lr": 1e-12, "weights.adversarial": 1}
    run = train_tiny("pix2pix", tmp_path / "data", tmp_path / "run", copying)
    ramp = np.linspace(0, 60_000, 40 * 50 * channels).astype(np.uint16).reshape(40, 50, channels)
    if channels == 1:
        Image.fromarray(ramp[:, :, 0]).save(source := tmp_path / "ramp.tif")
    else:
        unit = torch.from_numpy(ramp.astype(np.float32)).permute(2, 0, 1) / 65_535
        save_deep_png(unit, source := tmp_path / "ramp.png")
        assert np.array_equal(read(source), ramp >> 8)
    (path,) = impasto.translate(run, source, out=tmp_path / "out")
    found = read(path) if channels == 1 else imagecodecs.png_decode(path.read_bytes())
    assert np.array_equal(np.atleast_3d(found), ramp)


def gradient(height, width):
    """Texture on a brightness gradient, which a norm in each tile would flatten."""
    texture = torch.rand(1, 3, height, width, generator=torch.Generator().manual_seed(0))
    return 0.2 * texture + torch.linspace(0, 0.8, width)


@pytest.mark.slow(but=["pix2pix", "cyclegan"])
@pytest.mark.parametrize("name", METHODS)
def test_tiles_agree_with_the_whole_picture(runs, name, monkeypatch):
    model, picture, counts = impasto.load(runs[name][0]), gradient(261, 403), []
    whole = model.translate(picture)
    monkeypatch.setattr(tiling, "_BYTES", 2**21)
    tiled = model.translate(picture, track=lambda tiles: counts.append(len(tiles)) or tiles)
    assert counts[-1] > 1
    torch.testing.assert_close(tiled, whole, atol=1e-3, rtol=0)
    apart = torch.cat([model.translate(part) for part in picture.split(200, 3)], 3)
    assert name == "pix2pix" or (apart - whole).abs().mean() > 0.01


@pytest.mark.slow(but=["unet", "foreign"])
@pytest.mark.parametrize("kind", ["resnet", "unet", "foreign"])
def test_statistics_too_slow_to_measure_are_corrected_to_those_of_one_pass(kind, monkeypatch):
    with forked():
        torch.manual_seed(0)
        sizes = {"shape": (3, 8, 8), "channels": 3}
        network = {
            "resnet": Resnet(Resnet.Config(width=4, blocks=3, antialias=True), **sizes),
            "unet": PairedUNet(PairedUNet.Config(widths=[4, 4, 4], norm="group"), **sizes),
            "foreign": nn.Sequential(nn.Conv2d(3, 3, 9, 1, 4), nn.InstanceNorm2d(3, affine=True)),
        }[kind].eval()
    for name, value in {"_BYTES": 2**18, "_BYTES_TO_MEASURE": 0, "_PATCH": 32}.items():
        monkeypatch.setattr(tiling, name, value)
    with torch.no_grad():
        tiler = tiling.Tiler(network, channels=3, stride=8, device=torch.device("cpu"))
        picture, passes = gradient(150, 203), []
        tiled = tiler(picture, 64, lambda tiles: passes.append(tiles) or tiles)
        torch.testing.assert_close(tiled, network(picture), atol=2 / 255, rtol=0)
    assert len(passes) < {"resnet": 11, "unet": 5, "foreign": 3}[kind]  # 11 norms, 3 and 1


class Tinting(nn.Module):
    def __init__(self, config, *, shape, channels):
        super().__init__()
        self.body = nn.Sequential(
            nn.InstanceNorm2d(shape[0]), nn.Conv2d(shape[0], channels, 3, 1, 1)
        )

    def forward(self, images):
        return self.body(images).tanh()


class Judging(nn.Conv2d):
    def __init__(self, config, *, shape, condition):
        super().__init__(shape[0], 1, 3)

    def forward(self, images, condition):
        return super().forward(images)


def test_networks_are_named_by_import_path(shapes, tmp_path):
    settings = {"model.network": Tinting, "discriminator": Judging, "train.steps": 2}
    run = impasto.train(
        "cyclegan", [shapes / "red", shapes / "blue"], out=tmp_path, settings=settings
    )
    model, picture = impasto.load(run, trust_code=True), gradient(70, 99)
    torch.testing.assert_close(model.translate(picture, tile=32), model.translate(picture))


def test_a_network_that_sees_everything_is_not_tiled():
    tiler = tiling.Tiler(lambda x: x - x.mean(), channels=3, stride=8, device=torch.device("cpu"))
    with pytest.raises(impasto.UserError, match="Give a smaller picture"):
        tiler(gradient(50, 50), 16)


@pytest.mark.parametrize("kernel", [(1, 21), (21, 1)])
def test_tiles_overlap_by_the_longer_side_of_what_a_network_sees(kernel):
    network = torch.nn.Conv2d(3, 3, kernel, padding="same").requires_grad_(False)
    tiler = tiling.Tiler(network, channels=3, stride=4, device=torch.device("cpu"))
    picture = gradient(50, 50)
    torch.testing.assert_close(tiler(picture, 16), network(picture))


def test_a_model_of_16_bit_pictures_takes_a_dark_one_as_its_style(tmp_path):
    random = np.random.default_rng(0)
    for name in "ab":
        (tmp_path / name).mkdir()
        for number in range(4):
            counts = random.integers(0, 2**16, (8, 8), dtype="u2")
            Image.fromarray(counts).save(tmp_path / name / f"{number}.png")
    settings = {"train.steps": 1, "data.normalize": "none"}
    run = train_tiny("munit", [tmp_path / "a", tmp_path / "b"], tmp_path / "run", settings)
    Image.new("I;16", (8, 8), 300).save(style := tmp_path / "dark.png")
    assert len(impasto.translate(run, tmp_path / "a", out=tmp_path / "out", style=style)) == 4


@pytest.mark.parametrize(("change", "moved"), [(lambda x: x, 0), (lambda x: x.flip(1), 1)])
def test_eval_says_how_far_the_results_have_moved(runs, tmp_path, monkeypatch, change, moved):
    other = write_shapes(tmp_path / "test", 30)
    run = runs["cut"][0]
    monkeypatch.setattr(Resnet, "forward", lambda _, x: change(x))  # blue in reverse is red
    colours = nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Flatten())
    data = [other / "blue", other / "red"]
    found = impasto.evaluate(run, data, backbone=colours)
    assert found["metrics"]["moved"] == pytest.approx(moved, abs=0.1)
    assert found["metrics"]["layout"] > 0.99
    assert any("of the way" in warning for warning in found["warnings"]) == (moved == 0)
