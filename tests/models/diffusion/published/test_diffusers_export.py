"""An exported pipeline, run in diffusers, gives what `sample` gives."""

import json
from unittest import mock

import numpy as np
import pytest
from support.exports import assert_close, example_of, first_noise, shaken
from support.places import VAE
from support.runs import snapshot
from support.tiny import train_tiny

import impasto
from impasto.core.settings import validate
from impasto.models.diffusion.model import Diffusion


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

    @pytest.mark.slow
    def test_the_preset_gives_the_same_pictures_in_diffusers(self, cli, shapes, tmp_path):
        short = "train.steps=3", "train.batch_size=4", "data.size=8", "model.sampling.steps=5"
        run, out = tmp_path / "run", tmp_path / "pipeline"
        assert cli("train", "diffusion/diffusers", shapes, "--out", run, *short).status == 0
        assert cli("export", run, "--out", out, "--format", "diffusers").status == 0
        assert_close(self.drawn(out, (3, 8, 8)), impasto.load(run).sample(4), 1 / 255)
        assert len({path.stat().st_mode for path in snapshot(out)}) == 1
        assert not any(str(tmp_path).encode() in content for content in snapshot(out).values())

    @pytest.mark.slow(but=["network1-*"])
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

    def test_a_model_of_another_family_is_pointed_to_the_preset(self, shapes, tmp_path):
        run = train_tiny(VAE, shapes, tmp_path / "run", {"train.steps": 1})
        with pytest.raises(impasto.UserError, match="impasto train diffusion/diffusers DATA"):
            impasto.export(run, out=tmp_path / "out", format="diffusers", trust_code=True)
