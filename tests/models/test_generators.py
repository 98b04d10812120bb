"""The two families: that they learn, that each option acts, and how their folders load."""

import json
import shutil

import pytest
import torch
from support import TINY, final_state, rows_of, write_shapes
from torch import nn
from toys import OwnDenoiser

import impasto
from impasto import Condition, ConditionSpec, UserError
from impasto.models.gan.generator import Generator
from impasto.nn.projection_discriminator import ProjectionDiscriminator
from impasto.nn.spectral import add_spectral_norms, refresh_spectral_norms
from impasto.nn.unet import UNet


def train(recipe, data, out, settings=()):
    return impasto.train(recipe, data, out=out, settings=TINY[recipe] | dict(settings))


@pytest.fixture(scope="module")
def learned(shapes, tmp_path_factory):
    out = tmp_path_factory.mktemp("learned")
    return impasto.load(train("diffusion", shapes, out, {"train.steps": 400, "log.every": 100}))


def assert_draws_the_squares(model):
    for label, channel in (("red", 0), ("blue", 2)):
        images = model.sample(32, label=label)
        assert (images.mean((2, 3)).argmax(1) == channel).float().mean() > 0.9
        assert 0.15 < (images[:, channel] > 0.5).float().mean() < 0.35  # a square covers a quarter
        assert images[:, channel].std(0).mean() > 0.15  # and is not always in one place


def test_diffusion_learns_its_classes(learned):
    assert_draws_the_squares(learned)


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("diffusion", {"model.process.prediction": "v"}),
        ("diffusion", {"model.process": {"type": "ddpm", "prediction": "v"}}),
        ("diffusion", {"model.process": {"type": "ddpm", "prediction": "x0"}}),
        ("gan", {"d_steps": 1, "augment": [], "r1.every": 16, "train.steps": 700}),
    ],
)
def test_the_other_forms_learn_too(shapes, tmp_path, recipe, settings):
    longer = {"train.steps": 400, "log.every": 100} | settings
    assert_draws_the_squares(impasto.load(train(recipe, shapes, tmp_path, longer)))
    # So few pictures may well be learned by heart, but nothing else is wrong.
    assert all("overfitting" in w or "by heart" in w for w in impasto.info(tmp_path)["warnings"])


def test_inpainting_continues_what_is_kept(learned):
    images = torch.zeros(16, 3, 8, 8)
    images[:8, 0, 2:6, 2:6] = images[8:, 2, 2:6, 2:6] = 0.9
    mask = torch.zeros(8, 8, dtype=torch.bool)
    mask[:, 4:] = True
    result = learned.inpaint(images, mask, steps=10)
    assert torch.equal(result[..., :4], images[..., :4])
    strongest = result[:, :, 2:6, 4:6].mean((2, 3)).argmax(1)
    assert (strongest == torch.tensor([0] * 8 + [2] * 8)).float().mean() > 0.8
    for option in ({"repeats": 1}, {"label": "red"}, {"seed": 1}):
        assert not torch.equal(learned.inpaint(images, mask, steps=10, **option), result)
    with pytest.raises(UserError, match="shape"):
        learned.inpaint(images[..., :5], mask)


def test_guidance_extrapolates_from_the_unconditional_prediction(learned, monkeypatch):
    monkeypatch.setitem(vars(learned.config.sampling), "clip", False)
    none, plain, half = (learned.sample(4, label="red", steps=1, guidance=g) for g in (0, 1, 0.5))
    inside = (none > 0) & (none < 1) & (plain > 0) & (plain < 1)
    torch.testing.assert_close(half[inside], ((none + plain) / 2)[inside])
    assert torch.equal(none, learned.sample(4, label="blue", steps=1, guidance=0))
    assert not torch.equal(none, plain)


@pytest.mark.parametrize(
    ("recipe", "option"),
    [
        *(("diffusion", {"sampler": name}) for name in ("ddim", "ddpm")),
        *(("diffusion", option) for option in ({"steps": 7}, {"guidance": 3}, {"seed": 1})),
        *(("gan", option) for option in ({"truncation": 0.5}, {"seed": 1}, {"label": "red"})),
    ],
)
def test_each_sampling_option_acts(trained, recipe, option):
    model = impasto.load(trained[recipe])
    assert not torch.equal(model.sample(2, **option), model.sample(2))


@pytest.mark.parametrize("recipe", ["diffusion", "gan"])
def test_a_sample_does_not_depend_on_how_many_are_drawn(trained, recipe):
    model = impasto.load(trained[recipe])
    many = model.sample(1030)  # more than one batch
    torch.testing.assert_close(model.sample(3), many[:3])
    torch.testing.assert_close(model.sample(4, label=["blue", "red"]), many[:4])
    assert len(many.unique(dim=0)) == 1030


def test_a_model_without_classes_refuses_a_label_and_guidance(shapes, tmp_path):
    model = impasto.load(train("diffusion", shapes, tmp_path, {"condition": "none"}))
    for option in ({"label": "red"}, {"guidance": 2}):
        with pytest.raises(UserError, match="classes"):
            model.sample(1, **option)


ACTING = {
    "diffusion": {
        "model.network": {
            "blocks": 2,
            "patch": 1,
            "skips": "block",
            "attention": "transformer",
            "attention_levels": [0],
            "heads": 4,
            "groups": 2,
            "modulation": "add",
            "dropout": 0.5,
            "zero_init": False,
        },
        "model.process": {"shift": 3, "prediction": "v"},
        "model.conditioner": {"width": 5, "dropout": 0.6, "guidance": 4},
        "model.sampling": {"sampler": "ddpm", "steps": 2},
        "data": {"flip": True, "holdout": 0.4},
    },
    "gan": {
        "model.network": {"blocks": 1, "patch": 1, "norm": "none"},
        "model": {"noise_width": 3, "conditioner.width": 5},
        "discriminator": {"blocks": 1, "patch": 1, "spectral_norm": False, "variety_group": 2},
        "r1": {"weight": 0, "every": 2},
        "": {"loss": "hingegan", "d_steps": 1, "augment": [], "mismatch": 1},
    },
}


@pytest.mark.parametrize(
    ("recipe", "key", "value"),
    [
        (recipe, f"{section}.{key}".lstrip("."), value)
        for recipe, sections in ACTING.items()
        for section, table in sections.items()
        for key, value in table.items()
    ],
)
def test_each_setting_changes_the_samples(shapes, trained, tmp_path, recipe, key, value):
    changed = impasto.load(train(recipe, shapes, tmp_path, {key: value}))
    assert not torch.equal(changed.sample(2), impasto.load(trained[recipe]).sample(2))


def test_the_gans_phases_keep_their_cadence_and_the_average_follows_the_generator(shapes, tmp_path):
    rows = rows_of(train("gan", shapes, tmp_path, {"log.every": 1, "checkpoint.every": 1}))
    steps = {
        phase: [row["step"] for row in rows if f"{phase}/loss" in row]
        for phase in ("generator", "discriminator", "r1_penalty")
    }
    assert steps == {
        "generator": [2, 4, 6, 8],
        "discriminator": [*range(1, 9)],
        "r1_penalty": [3, 6],
    }
    (tmp_path / "checkpoints" / "step-00000008.safetensors").unlink()
    seventh = final_state(tmp_path)
    (tmp_path / "checkpoints" / "step-00000007.safetensors").unlink()
    sixth = final_state(tmp_path)
    averages = [key for key in sixth if "/ema/" in key]
    assert averages
    assert all(torch.equal(sixth[key], seventh[key]) for key in averages)
    assert any(not torch.equal(sixth[key], seventh[key]) for key in sixth if key.endswith(".u"))


def test_the_lazy_penalty_is_weighted_by_its_interval(shapes, tmp_path):
    def first_penalty(every, weight):
        settings = {"r1": {"every": every, "weight": weight}, "r1.every": every, "train.steps": 4}
        frozen = {f"optimizers.{g}.lr": 1e-30 for g in ("generator", "discriminator")}
        settings |= frozen | {"log.every": 1, "discriminator.spectral_norm": False}
        return rows_of(train("gan", shapes, tmp_path / str(every), settings))[-1]["r1_penalty/r1"]

    assert first_penalty(4, 0.5) == pytest.approx(first_penalty(2, 1), rel=1e-4)


def test_spectral_norm_bounds_the_gain_and_a_forward_pass_changes_nothing():
    torch.manual_seed(0)
    layer = nn.Conv2d(4, 6, 3)
    add_spectral_norms(layer)
    with torch.no_grad():
        layer.parametrizations.weight.original.normal_(std=5)
    assert torch.equal(layer(x := torch.randn(1, 4, 5, 5)), layer(x))
    for _ in range(100):
        refresh_spectral_norms(layer)
    assert torch.linalg.matrix_norm(layer.weight.flatten(1), 2).item() == pytest.approx(1, 1e-3)


def test_the_discriminators_score_is_linear_in_the_condition():
    config = ProjectionDiscriminator.Config(widths=[8, 8])
    critic = ProjectionDiscriminator(config, shape=(3, 7, 9), condition=ConditionSpec(vector=4))
    images, vector = torch.randn(5, 3, 7, 9), torch.randn(5, 4)
    none, once, twice = (critic(images, Condition(vector=k * vector)) for k in range(3))
    torch.testing.assert_close(twice - once, once - none)
    assert not torch.allclose(once, none)


@pytest.mark.parametrize("count", [3, 4, 6, 25])
def test_the_discriminator_sees_its_neighbours_at_any_batch_size(count):
    config = ProjectionDiscriminator.Config(widths=[8])
    critic = ProjectionDiscriminator(config, shape=(1, 4, 4), condition=ConditionSpec())
    images = torch.randn(count, 1, 4, 4)
    collapsed = critic(images[-1:].expand(count, -1, -1, -1), Condition())
    assert (critic(images, Condition())[-1] - collapsed[-1]).abs() > 1e-4


def test_the_unet_ignores_masked_tokens():
    config = UNet.Config(width=8, multipliers=[1], attention="transformer", zero_init=False)
    network = UNet(config, channels=1, condition=ConditionSpec(sequence=6))
    x, time, tokens = torch.randn(1, 1, 5, 7), torch.ones(1), torch.randn(1, 3, 6)
    masked = network(x, time, Condition(sequence=tokens, mask=torch.tensor([[True, True, False]])))
    torch.testing.assert_close(masked, network(x, time, Condition(sequence=tokens[:, :2])))
    assert not torch.allclose(masked, network(x, time, Condition(sequence=tokens)))


def test_a_condition_that_a_network_cannot_take_fails_when_it_is_built():
    with pytest.raises(UserError, match="cannot take a sequence"):
        UNet(UNet.Config(attention="none"), channels=3, condition=ConditionSpec(sequence=4))
    with pytest.raises(UserError, match="cannot take a grid"):
        Generator(
            Generator.Config(), noise_width=2, shape=(3, 8, 8), condition=ConditionSpec(grid=1)
        )


class TestModelFolders:
    @pytest.fixture
    def folder(self, trained, tmp_path):
        return shutil.copytree(trained["gan"] / "model", tmp_path / "model")

    def edit(self, folder, change):
        description = json.loads((folder / "config.json").read_text())
        change(description)
        (folder / "config.json").write_text(json.dumps(description))

    def test_a_flipped_bit_is_noticed(self, folder):
        content = (folder / "model.safetensors").read_bytes()
        (folder / "model.safetensors").write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        with pytest.raises(UserError, match="checksum"):
            impasto.load(folder)

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            (lambda d: d.update(format_version=2), "Upgrade"),
            (lambda d: d.pop("format_version"), "not written by impasto"),
            (lambda d: d["config"].update(noise_width=9), "do not fit"),
        ],
    )
    def test_loading_is_strict(self, folder, change, message):
        self.edit(folder, change)
        with pytest.raises(UserError, match=message):
            impasto.load(folder)

    @pytest.mark.parametrize("table", [lambda d: d, lambda d: d["config"]["network"]])
    def test_code_that_a_folder_names_is_not_run(self, cli, folder, shapes, tmp_path, table):
        (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
        self.edit(folder, lambda d: table(d).update(type=f"{folder / 'own.py'}:Net"))
        for command in (("sample", folder), ("train", "gan", shapes, f"train.init={folder}")):
            assert "--trust-code" in cli(*command, "--out", tmp_path / "out").err
        assert cli("info", folder).status == 0
        assert not (tmp_path / "ran").exists()

    def test_a_users_network_trains_and_loads_with_permission(self, cli, shapes, tmp_path):
        settings = {"model.network": {"type": OwnDenoiser, "kernel": 5}}
        run = train("diffusion", shapes, tmp_path / "run", settings)
        assert impasto.load(run, trust_code=True).network.conv.kernel_size == (5, 5)
        assert cli("sample", run, "--out", tmp_path / "out", "--trust-code").status == 0


class TestFineTuning:
    def tune(self, recipe, trained, data, out, settings=()):
        groups = {"diffusion": "main", "gan": "generator"}
        frozen = {"train.steps": 2, f"optimizers.{groups[recipe]}.lr": 1e-30, **dict(settings)}
        settings = {"train.init": trained[recipe], "train.device": "cpu", **frozen}
        return impasto.load(impasto.train(recipe, data, out=out, settings=settings))

    @pytest.mark.parametrize("recipe", ["diffusion", "gan"])
    def test_it_takes_the_network_size_and_weights_of_the_model(self, recipe, trained, tmp_path):
        larger = write_shapes(tmp_path / "data", size=12)
        tuned = self.tune(recipe, trained, larger, tmp_path / "run")
        torch.testing.assert_close(tuned.sample(2), impasto.load(trained[recipe]).sample(2))

    @pytest.mark.parametrize("recipe", ["diffusion", "gan"])
    def test_classes_carry_over_by_name(self, recipe, trained, tmp_path):
        data = write_shapes(tmp_path / "data")
        (data / "blue").rename(data / "violet")
        tuned, source = (
            self.tune(recipe, trained, data, tmp_path / "a"),
            impasto.load(trained[recipe]),
        )
        assert tuned.spec.classes == ("red", "violet")
        torch.testing.assert_close(tuned.sample(2, label="red"), source.sample(2, label="red"))
        plain = self.tune(recipe, trained, data / "red", tmp_path / "b")
        torch.testing.assert_close(plain.network.out.weight, source.network.out.weight)

    def test_another_network_is_refused(self, trained, shapes, tmp_path):
        with pytest.raises(UserError, match="do not fit"):
            self.tune("diffusion", trained, shapes, tmp_path / "run", {"model.network.width": 32})
        data = write_shapes(tmp_path / "data")
        (data / "blue").rename(data / "violet")
        with pytest.raises(UserError, match="do not fit"):
            self.tune("gan", trained, data, tmp_path / "run", {"data.size": 16})
        assert not (tmp_path / "run").exists()
