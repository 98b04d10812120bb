"""What models that draw images share: sampling in batches, model folders and fine-tuning."""

import json
import shutil

import pytest
import torch
from support.pictures import write_shapes
from support.tiny import train_tiny
from support.toys import OwnDenoiser

import impasto
from impasto import UserError


@pytest.mark.parametrize("recipe", ["diffusion", "gan"])
@pytest.mark.slow(but=["gan"])
def test_a_sample_does_not_depend_on_how_many_are_drawn(trained, recipe):
    model = impasto.load(trained[recipe])
    many = model.sample(1030)  # more than one batch
    torch.testing.assert_close(model.sample(3), many[:3])
    torch.testing.assert_close(model.sample(4, label=["blue", "red"]), many[:4])
    assert len(many.unique(dim=0)) == 1030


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
        run = train_tiny("diffusion", shapes, tmp_path / "run", settings)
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
