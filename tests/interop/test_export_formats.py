"""ONNX and diffusers: what is exported, run in its own package, gives what the public API gives."""

import json
import re
from contextlib import chdir
from unittest import mock

import numpy as np
import pytest
import torch
from support import ROOT, VAE, snapshot, train_tiny
from torch import nn

import impasto
from impasto.core.seeds import Noise
from impasto.core.settings import validate
from impasto.interop.onnx import stand_ins
from impasto.models.diffusion.model import Diffusion
from impasto.storage.model_folder import save_model


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def shaken(model, folder):
    """Saved with noise on its weights, so that no layer which starts at zero goes untested."""
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.03 * torch.randn_like(weight)
    save_model(model, folder, step=0)
    return impasto.load(folder, device="cpu", trust_code=True)


def example_of(folder, before=None, **replaced):
    """The result of the program on the card. `before` takes the place of its random numbers."""
    program = re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)[1]
    for name in replaced:
        program = re.sub(rf"^{name} = .*", "", program, flags=re.M)
    random = mock.Mock(standard_normal=lambda *_: before.numpy())
    with chdir(folder), mock.patch("numpy.random.default_rng", return_value=random):
        exec(program.replace("MODEL", str(folder)), own := dict(replaced))
    return own["result"]


def first_noise(*shape):
    """What `sample(4)` starts from."""
    return Noise(0, "sample", rows=range(4), total=4).normal(*shape)


def assert_close(found, expected, tolerance=1e-3):
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0)


class OneSize(nn.Module):
    """A user's network whose code a tracer can follow at one size only."""

    def __init__(self, config, *, shape, channels):
        super().__init__()
        self.conv = nn.Conv2d(shape[0], channels, 1)

    def forward(self, images):
        return self.conv(images) + torch.from_numpy(np.linspace(0, 1, int(images.shape[3]))).float()


class TestOnnx:
    @pytest.fixture
    def export(self, shapes, tmp_path, request):
        def export(name, settings=()):
            data = request.getfixturevalue("captioned") if "text" in name else shapes
            inner = request.getfixturevalue("tokenizer") if "latent" in name else None
            run = train_tiny(
                name, data, tmp_path / "run", {"train.steps": 1, **dict(settings)}, inner
            )
            model = shaken(impasto.load(run, trust_code=True), tmp_path / "model")
            options = {"format": "onnx", "samples": False, "trust_code": True}
            impasto.export(tmp_path / "model", out=tmp_path / "onnx", **options)
            return model, tmp_path / "onnx"

        return export

    def run(self, path, **inputs):
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        described = json.loads(path.with_name("onnx.json").read_text())["graphs"][path.name]
        for way, ports in {
            "inputs": session.get_inputs(),
            "outputs": session.get_outputs(),
        }.items():
            assert {name: port["shape"] for name, port in described[way].items()} == {
                port.name: port.shape for port in ports
            }
        return session.run(None, {name: np.asarray(value) for name, value in inputs.items()})

    def asked(self, model):
        if model.spec.text:
            given = model.prompts(["a red bar"] * 4)
            return {"prompt": "a red bar"}, {name: x.numpy() for name, x in given.items()}
        return {"label": "red"}, {"label": np.ones(4, np.int64)}

    @pytest.mark.parametrize("name", ["gan", *slow("gan+text")])
    def test_a_generator(self, export, name):
        model, folder = export(name)
        options, inputs = self.asked(model)
        assert_close(example_of(folder, first_noise(8), **inputs), model.sample(4, **options))
        for path, content in snapshot(folder).items():
            assert str(ROOT).encode() not in content, path
            assert b"site-packages" not in content, path

    @pytest.mark.parametrize("name", slow("diffusion", "diffusion+text", "diffusion+latent"))
    def test_a_denoiser_samples_by_the_cards_program(self, export, name):
        model, folder = export(name)
        options, inputs = self.asked(model)
        found = example_of(folder, first_noise(*model.shape), **inputs)
        assert_close(found, model.sample(4, sampler="ddim", **options))

    @pytest.mark.parametrize("name", slow("music", "music+attention"))
    def test_music_samples_by_the_cards_program(self, export, name):
        model, folder = export(name)
        withheld = np.ones((4, len(model.conditioner.given)), bool)
        found = example_of(folder, first_noise(*model.spec.shape), withheld=withheld)
        assert (found != model.sample(4, sampler="ddim").numpy()).mean() < 1e-3

    @pytest.mark.parametrize("name", ["pix2pix", *slow("cyclegan", "cut", "ugatit", "munit")])
    def test_a_translator_takes_any_size(self, export, name):
        model, folder = export(name)
        style = {"style": model.random_style(0)} if name == "munit" else {}
        for size in ((3, 5), (16, 16), (41, 26)):
            image = torch.rand(1, 3, *size)
            for file in ("a_to_b", "b_to_a")[: 1 + model.is_two_way]:
                (found,) = self.run(folder / f"{file}.onnx", image=image, **style)
                assert_close(found, model.translate(image, reverse=file == "b_to_a"))

    @pytest.mark.parametrize("name", slow("dvae", "vqvae", "vqgan"))
    def test_a_tokenizer_takes_any_size(self, export, name):
        model, folder = export(name)
        for shape in ((1, 3, 1, 1), (2, 3, 16, 16), (5, 3, 19, 34)):
            tokens = model.encode(images := torch.rand(shape))
            found = self.run(folder / "encoder.onnx", image=images)
            for theirs, ours in zip(found, tokens, strict=True):
                assert (theirs != ours.numpy()).mean() < 0.01
            levels = {f"level_{number}": level for number, level in enumerate(tokens)}
            assert_close(self.run(folder / "decoder.onnx", **levels)[0], model.decode(tokens))

    @pytest.mark.slow
    def test_a_network_of_one_size_is_exported_so_with_a_warning(self, export, capsys):
        model, folder = export("pix2pix", {"model.network": {"type": OneSize}})
        assert "takes only the size of training" in capsys.readouterr().err
        images = torch.rand(3, 3, 8, 8)
        assert_close(self.run(folder / "a_to_b.onnx", image=images)[0], model.translate(images))

    def test_a_graph_that_disagrees_is_not_written(self, shapes, tmp_path):
        run = train_tiny("pix2pix", shapes, tmp_path / "run", {"train.steps": 1})

        def forward(_, images):
            return images.flip(3) if torch.compiler.is_exporting() else images

        with (
            mock.patch("impasto.models.translation.networks.unet.PairedUNet.forward", forward),
            pytest.raises(impasto.ImpastoError, match="differs by"),
        ):
            impasto.export(run, out=tmp_path / "out", format="onnx")
        assert sorted(path.name for path in tmp_path.iterdir()) == ["run"]

    @pytest.mark.parametrize(("name", "reason"), [("prior", "token by token"), (VAE, "own class")])
    def test_other_models_are_refused(self, cli, shapes, tokenizer, tmp_path, name, reason):
        run = train_tiny(name, shapes, tmp_path / "run", {"train.steps": 1}, tokenizer)
        outcome = cli("export", run, "--out", tmp_path / "out", "--format=onnx", "--trust-code")
        assert (outcome.status, reason in outcome.err) == (2, True)

    def test_each_stand_in_equals_what_it_stands_for(self):
        x, rolls = torch.randn(2, 3, 5, 9), (torch.rand(2, 2, 16, 12) < 0.4).float()
        cases = {
            "highest_scoring": [(torch.randn(300, 4), torch.randn(9, 4), torch.randn(9))],
            "_lengths": [(rolls,)],
            "pad_to_multiple": [(x, 1), (x, 3), (x, 16)],
            "mirror_to_multiple": [(x, 1), (x, 3), (x, 4, 30)],
            "adaptive_max_pool2d": [(x, 1), (x, 2)],
        }
        for real, stand_in in stand_ins.STAND_INS.items():
            for arguments in cases[real.__name__]:
                assert torch.equal(stand_in(*arguments), real(*arguments))


class TestDiffusers:
    NETWORK = {"width": 8, "multipliers": [1, 2], "skips": "block", "groups": 4, "heads": 1}  # noqa: RUF012

    def model(self, folder, network=(), process=(), size=(8, 8), **more):
        config = {
            "network": self.NETWORK | dict(network),
            "process": {"type": "ddpm", **dict(process)},
            "sampling": {"sampler": "ddim", "steps": 5},
        }
        spec = impasto.DataSpec(channels=3, height=size[0], width=size[1])
        return shaken(Diffusion(validate(Diffusion.Config, config | more), spec), folder)

    def drawn(self, folder, shape):
        """By the card's program, from our noise."""
        module = "diffusers.pipelines.ddim.pipeline_ddim"
        with mock.patch(f"{module}.randn_tensor", return_value=first_noise(*shape)):
            pictures = np.stack(example_of(folder))
        return pictures.transpose(0, 3, 1, 2) / 255

    def test_the_preset_gives_the_same_pictures_in_diffusers(self, cli, shapes, tmp_path):
        short = "train.steps=3", "train.batch_size=4", "data.size=8", "model.sampling.steps=5"
        assert cli("train", "diffusion/diffusers", shapes, "--out", tmp_path, *short).status == 0
        out = tmp_path / "pipeline"
        assert cli("export", tmp_path, "--out", out, "--format", "diffusers").status == 0
        assert_close(self.drawn(out, (3, 8, 8)), impasto.load(tmp_path).sample(4), 1 / 255)
        assert len({path.stat().st_mode for path in snapshot(out)}) == 1
        assert not any(str(tmp_path).encode() in content for content in snapshot(out).values())

    @pytest.mark.parametrize(
        ("network", "process"),
        [
            ({"attention_levels": [0], "blocks": 2}, {"prediction": "x0"}),
            ({"attention": "none", "modulation": "add"}, {"schedule": "scaled_linear"}),
            ({"heads": 4}, {"schedule": "linear", "prediction": "eps", "spacing": "leading"}),
            (
                {"attention_bias": True, "head_width": 4, "attention_levels": [0, 1]}
                | {"downsample_padding": 0, "frequency_shift": 1, "norm_eps": 1e-2},
                {"timesteps": 50},
            ),
        ],
    )
    def test_each_form_goes_there_and_comes_back(self, tmp_path, network, process):
        expected = self.model(tmp_path / "model", network, process, (8, 12)).sample(4)
        out = impasto.export(tmp_path / "model", out=tmp_path / "out", format="diffusers")
        assert_close(self.drawn(out, (3, 8, 12)), expected, 1 / 255)
        back = impasto.import_checkpoint(out, out=tmp_path / "back")
        again = impasto.export(back, out=tmp_path / "again", samples=False)
        assert_close(impasto.load(again).sample(4, steps=5), expected)
        assert impasto.info(again)["imported"] == impasto.info(back)["imported"]

    def test_an_ancestral_sampler_gets_its_own_pipeline(self, tmp_path):
        self.model(tmp_path / "model", sampling={"sampler": "ddpm", "steps": 2})
        out = impasto.export(tmp_path / "model", out=tmp_path / "out", format="diffusers")
        assert json.loads((out / "model_index.json").read_text())["_class_name"] == "DDPMPipeline"
        assert [picture.size for picture in example_of(out)] == [(8, 8)] * 4

    @pytest.mark.parametrize(
        ("changes", "reason"),
        [
            ({"network": {"patch": 2, "skips": "level"}}, "patch is 2, not 1; .*skips is level"),
            ({"network": {"attention": "transformer"}}, "attention is transformer"),
            ({"network": {"heads": 2, "attention_levels": [0]}}, "heads differ in width"),
            ({"process": {"type": "flow"}}, "is flow, not ddpm"),
            ({"size": (8, 9)}, "no multiple of 2"),
        ],
    )
    def test_what_it_cannot_express_is_refused(self, tmp_path, changes, reason):
        self.model(tmp_path / "model", **changes)
        with pytest.raises(impasto.UserError, match=f"{reason}.* train diffusion/diffusers"):
            impasto.export(tmp_path / "model", out=tmp_path / "out", format="diffusers")
        assert not (tmp_path / "out").exists()
