"""The commands, as a user meets them."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support.pictures import write_noise
from support.runs import snapshot
from support.tiny import TINY, words

import impasto
from impasto.core import catalog
from impasto.planning.yaml_settings import read_yaml
from impasto.storage.atomic import read_tensors, write_tensors


def test_completion_does_not_import_pytorch():
    script = "import sys, impasto.cli\ntry: impasto.cli.main()\n"
    script += "finally: assert 'torch' not in sys.modules"
    typed = {"COMP_WORDS": "impasto export run --format o", "COMP_CWORD": "4"}
    variables = os.environ | typed | {"_IMPASTO_COMPLETE": "complete_bash"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=variables)
    assert (done.stdout.split(), done.stderr) == ([b"onnx"], b"")


def test_help_does_not_import_pytorch():
    script = "import sys, impasto.cli\ntry: impasto.cli.main(['train', '--help'])\n"
    script += "finally: assert 'torch' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "--devices" in done.stdout


def test_every_public_name_can_be_imported(cli):
    assert all(callable(getattr(impasto, name)) for name in impasto.__all__)
    assert cli("--version").out == f"impasto {impasto.__version__}\n"


def test_a_run_folder_holds_what_is_promised(cli, shapes, tmp_path):
    outcome = cli("train", "diffusion", *words(TINY["diffusion"]), "--out", tmp_path, shapes)
    assert (outcome.status, outcome.out) == (0, "")
    assert all(text in outcome.err for text in ("step 8/8", "loss", "examples/s", "left"))
    assert "\x1b" not in outcome.err
    assert {str(path.relative_to(tmp_path)) for path in snapshot(tmp_path)} - {".lock"} == {
        "report.html",
        *("config.yaml", "data.json", "metrics.jsonl", "previews/samples-00000008.png"),
        *(f"checkpoints/step-0000000{step}.safetensors" for step in (0, 8)),
        *(
            f"{m}/{name}"
            for m in ("model", "best")
            for name in ("config.json", "model.safetensors")
        ),
    }
    config = read_yaml(tmp_path / "config.yaml")
    assert (config["condition"], config["data"]["size"]) == ("class", 8)
    assert config["versions"]["impasto"] == impasto.__version__
    modes = {path.stat().st_mode for path in snapshot(tmp_path) if path.name != ".lock"}
    assert len(modes) == 1


def test_on_a_terminal_there_is_a_progress_bar(cli, shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr(type(sys.stderr), "isatty", lambda _: True, raising=False)
    outcome = cli("train", "gan", shapes, "--out", tmp_path, *words(TINY["gan"]))
    assert all(text in outcome.err for text in ("━", "discriminator", "examples/s", "left"))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("train.stpes=5", "no setting train.stpes. Did you mean train.steps?"),
        ("trian.steps=5", "Did you mean train.steps?"),
        ("steps=5", "Did you mean train.steps?"),
        ("train.lr=0.1", "Did you mean optimizers.main.lr?"),
        ("conditon=none", "Did you mean condition?"),
        ("model.network.widht=8", "Did you mean model.network.width?"),
        ("optimizers.main.wieght_decay=1", "Did you mean optimizers.main.weight_decay?"),
        ("optimizers.generator.lr=1", "groups are main"),
        ("d_steps=2", "no setting d_steps"),
        ("tokenizer=runs/x", "runs/x does not exist"),
        ("train.steps=-1", "train.steps=-1 is not possible: it should be greater than 0"),
        ("train.steps=true", "train.steps=True is not possible"),
        ("train.minutes=.nan", "finite"),
        ("train.steps=5 train.minutes=1", "Keep one"),
        ("train.steps=5 train.steps=6", "given twice"),
        ("train.steps=", "has no value"),
        ("train.steps 5", "train.steps has no value"),
        ("train=5", "it is a section"),
        ("train.batch_size=100 train.micro_batch_size=8", "Try 96 or 104"),
        ("train.precision=fp8", "'bf16'"),
        ("train.device=cuda:99", "cuda:99"),
        ("train.init=nowhere", "nowhere does not exist"),
        ("data.size=0", "between 4 and"),
        ("data.size=large", "48x64"),
        ("data.channels=2", "1, 3 or 4"),
        ("checkpoint.every=often", "2epochs"),
        ("model.network.multipliers=[1,", "must be YAML"),
        ("model.network=unte", "Did you mean unet?"),
        ("model.network=no_such_module:Net", "Cannot import"),
        ("model.network=torch.nn:Linear", "__init__(self, config"),
        ("model.network.width=31", "Try width=32"),
        ("model.network.attention_levels=[9]", "do not exist"),
        ("model.process=ddpm model.process.betas=[0.1,0.2]", "takes no betas"),
        ("model.conditioner.dropout=0", "guidance"),
        ("condition=none model.conditioner.guidance=2", "no classes"),
        ("optimizers.main.type=pathlib:Path", "no torch.optim.Optimizer"),
        ("optimizers.main.type=torch.optim:LBFGS", "needs a closure"),
        ("optimizers.main.momentum=2", "optimizers.main.momentum=2"),
        ("--devices 0", "1 or more"),
    ],
)
def test_a_bad_setting_is_explained_before_any_work(cli, shapes, tmp_path, settings, expected):
    outcome = cli("train", "diffusion", shapes, "--out", tmp_path / "run", *settings.split())
    assert outcome.status == 2
    assert expected in outcome.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("train difusion shapes --out new", "Did you mean diffusion?"),
        ("train missing.yaml shapes --out new", "Cannot read missing.yaml"),
        ("train gan shaeps --out new", "does not exist. Did you mean"),
        ("train gan empty --out new", "holds no images"),
        ("train gan broken --out new", "a.png: the file is empty"),
        ("train gan broken.zip --out new", "Cannot open"),
        ("train gan busy/config.yaml --out new", "a single file"),
        ("train gan train.steps=1 --out new", "No data"),
        ("train gan shapes shapes/red --out new", "the same images"),
        ("train gan shapes/red --out new condition=class", "has no classes"),
        ("train gan shapes --out busy", "already holds config.yaml"),
        ("train gan shapes --out mask.png", "is a file"),
        ("train gan shapes --out new discriminator=support.toys:NormedCritic", "batch norm mixes"),
        ("train gan shapes --out new train.init=diffusion", "is a Diffusion model"),
        ("resume busy", "no run folder"),
        ("resume gan 500", "not a setting"),
        ("check empty", "holds no images"),
        ("info busy", "holds no config.json"),
        ("recipes gam", "Did you mean gan?"),
        ("demo vae", "no demo"),
        ("export gan --out new --format onxx", "onnx"),
        ("export gan --out busy", "--overwrite"),
        ("export gan --out new --format diffusers", "A Gan model cannot be exported"),
        ("export diffusion --out new --format diffusers", "train diffusion/diffusers"),
        ("sample nowhere --out new", "does not exist"),
        ("sample gan/best --out new", "no validation score"),
        ("sample gan --out new --label rad", "Did you mean red? Its classes are blue, red"),
        ("sample gan --out new --steps 5", "does not take --steps"),
        ("sample gan --out new --truncation -1", "not possible"),
        ("sample gan --out new -n 0", "1 or more"),
        ("sample gan --out busy", "--overwrite"),
        ("sample diffusion --out new --truncation 1", "does not take --truncation"),
        ("sample diffusion --out new --steps 0", "1 or more"),
        ("sample diffusion --out new --guidance nan", "not possible"),
        ("sample diffusion --out new --sampler dimm", "Did you mean ddim?"),
        ("sample diffusion --out new --device tpu", "no device"),
        ("inpaint gan shapes --mask mask.png --out new", "cannot inpaint"),
        ("inpaint diffusion shapes --mask none.png --out new", "Cannot read the mask"),
        ("inpaint diffusion shapes --mask black.png --out new", "has no white"),
        ("inpaint diffusion broken --mask mask.png --out new", "a.png: the file is empty"),
        ("inpaint diffusion mask.png --mask mask.png --out . --overwrite", "would replace"),
    ],
)
def test_a_bad_command_changes_nothing(
    cli, shapes, trained, tmp_path, monkeypatch, command, expected
):
    monkeypatch.chdir(tmp_path)
    for name, target in {"shapes": shapes, **trained}.items():
        (tmp_path / name).symlink_to(target)
    for name in ("empty", "broken", "busy"):
        (tmp_path / name).mkdir()
    for name, text in {"broken/a.png": "", "broken.zip": "PK", "busy/config.yaml": "a: 1"}.items():
        (tmp_path / name).write_text(text)
    for name, level in {"mask.png": 255, "black.png": 0}.items():
        Image.new("L", (8, 8), level).save(name)
    before = snapshot(tmp_path)
    outcome = cli(*command.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert expected in outcome.err
    assert snapshot(tmp_path) == before
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("recipe", ["diffusion", "gan"])
def test_sample_writes_what_python_gives(cli, trained, tmp_path, recipe):
    command = "sample", trained[recipe], "--out", tmp_path, "-n", 3, "--label", "red", "--seed", 5
    assert cli(*command).status == 0
    first = snapshot(tmp_path)
    assert sorted(path.name for path in first) == ["0000.png", "0001.png", "0002.png", "grid.png"]
    image = impasto.load(trained[recipe]).sample(3, label="red", seed=5)[2]
    assert (
        np.abs(
            np.array(Image.open(tmp_path / "0002.png")) - 255 * image.permute(1, 2, 0).numpy()
        ).max()
        <= 0.5
    )
    assert cli(*command, "--overwrite").status == 0
    assert snapshot(tmp_path) == first


def test_inpaint_keeps_sizes_names_and_unmasked_pixels(cli, trained, tmp_path):
    sizes = {"a.png": (33, 66), "a.jpg": (8, 16), "train/b.bmp": (10, 20)}
    for name, size in sizes.items():
        write_noise(tmp_path / "in" / name, size)
    mask = Image.new("L", (2, 1))
    mask.putpixel((1, 0), 255)
    mask.save(tmp_path / "mask.png")
    arguments = tmp_path / "in", "--mask", tmp_path / "mask.png", "--out", tmp_path / "out"
    assert cli("inpaint", trained["diffusion"], *arguments).status == 0
    for name, result in zip(sizes, ("a.png.png", "a.jpg.png", "train/b.png"), strict=True):
        before, after = (
            np.array(Image.open(tmp_path / p)) for p in (f"in/{name}", f"out/{result}")
        )
        half = before.shape[1] // 2
        assert after.shape == before.shape
        assert (after[:, :half] == before[:, :half]).all()
        assert (after[:, half + 1 :] != before[:, half + 1 :]).mean() > 0.9


def test_json_output_is_one_object_and_nothing_else(cli, shapes, trained):
    assert json.loads(cli("check", shapes, "--json").out)["usable"] == 20
    summary = json.loads(cli("info", trained["diffusion"], "--json").out)
    expected = {"recipe": "diffusion", "step": 8, "finished": True, "classes": ["blue", "red"]}
    assert expected.items() <= summary.items()
    assert (
        summary["best"]["score"]
        == impasto.Run(trained["diffusion"]).metrics()[-1]["validation/loss"]
    )
    model = impasto.load(trained["diffusion"])
    assert summary["parameters"] == sum(p.numel() for p in model.parameters())


def test_plain_output(cli, shapes, trained):
    assert "blue 10, red 10" in cli("check", shapes).out
    assert "step 8 of 8, finished" in cli("info", trained["gan"]).out
    assert "at step 8" in cli("info", trained["diffusion"] / "best").out
    assert [line.split()[0] for line in cli("recipes").out.splitlines()] == list(impasto.recipes())


# lora has no demo, and that of gan has tests of its own.
@pytest.mark.slow(but=["diffusion"])
@pytest.mark.parametrize("recipe", sorted(set(catalog.names("recipe")) - {"lora", "gan"}))
def test_the_demo_ends_with_a_grid_and_can_be_repeated(cli, tmp_path, monkeypatch, recipe):
    monkeypatch.chdir(tmp_path)
    settings = {k: v for k, v in TINY[recipe].items() if v is not None and k != "teacher"}
    first = cli("demo", recipe, *words(settings))
    assert first.status == 0
    assert f"runs/demo-{recipe}/samples/grid.png" in first.out
    assert (tmp_path / f"runs/demo-{recipe}/samples/grid.png").exists()
    assert impasto.info(f"runs/demo-{recipe}")["recipe"] == recipe
    assert "already finished" in cli("demo", recipe).err


@pytest.mark.parametrize("recipe", ["diffusion", "gan"])
def test_weights_with_a_nan_give_an_error_and_no_black_picture(cli, trained, tmp_path, recipe):
    weights = shutil.copytree(trained[recipe] / "model", tmp_path / "model") / "model.safetensors"
    tensors, header = read_tensors(weights)
    tensors["network.out.bias"] = tensors["network.out.bias"] * float("nan")
    write_tensors(weights, tensors, header)
    outcome = cli("sample", weights.parent, "--out", tmp_path / "out")
    assert outcome.status == 2
    assert "not finite" in outcome.err
    assert not (tmp_path / "out").exists()
