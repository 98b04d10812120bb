"""Code that a run folder or a settings file names runs only if the user has named or trusted it."""

import json
import shutil

import pytest
from support.tiny import TINY, words

import impasto
from impasto import UserError

CODE = """
import pathlib
import impasto

pathlib.Path(__file__).with_name("ran").touch()


class Mine(impasto.DiffusionRecipe):
    pass
"""
LONGER = {"train.steps": 9}


@pytest.fixture
def code(tmp_path, monkeypatch):
    """A file that leaves `ran` beside itself when it is imported."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(CODE)
    return tmp_path / "mine.py"


@pytest.mark.parametrize(
    "line",
    [
        "recipe: mine.py:Mine",
        "recipe: mine:Mine",
        "recipe: diffusion\nmodel.network: mine.py:Mine",
        "recipe: diffusion\noptimizers: {main: {schedule: {type: 'mine.py:Mine'}}}",
        "recipe: diffusion\nevaluation: {metrics: all, backbone: 'mine.py:Mine'}",
        "recipe: diffusion\nautoencoder: {model: {network: 'mine.py:Mine'}}",
    ],
)
def test_a_settings_file_runs_no_code_unasked(cli, code, shapes, line):
    code.with_name("theirs.yaml").write_text(line)
    for command in (
        ["train", "theirs.yaml", shapes, "--out", "run"],
        ["train", "theirs.yaml", shapes, "--out", "run", "--dry-run"],
        ["sweep", "theirs.yaml", shapes, "--out", "run", "--vary", "train.seed=0,1"],
        ["check", shapes, "--recipe", "theirs.yaml"],
        ["recipes", "theirs.yaml"],
    ):
        outcome = cli(*command)
        assert (outcome.status, "names Python code" in outcome.err) == (2, True), command
    assert not code.with_name("ran").exists()


def test_a_path_that_names_no_class_imports_nothing(cli, code, shapes):
    code.with_name("theirs.yaml").write_text("recipe: mine.py:0")
    assert cli("train", "theirs.yaml", shapes, "--out", "run").status == 2
    assert not code.with_name("ran").exists()


def test_a_file_may_name_an_optimizer_of_pytorch(cli, code, shapes):
    code.with_name("a.yaml").write_text("recipe: diffusion\noptimizers.main: torch.optim:SGD")
    assert cli("train", "a.yaml", shapes, "--out", "run", *words(TINY["diffusion"])).status == 0


def test_a_run_resumes_for_its_owner_and_for_others_once_they_trust_it(code, shapes, monkeypatch):
    code.with_name("a.yaml").write_text("recipe: mine.py:Mine")
    impasto.train("a.yaml", shapes, out="run", settings=TINY["diffusion"], trust_code=True)
    assert impasto.resume(shutil.move("run", "moved"), settings=LONGER).step == 9

    monkeypatch.setenv("XDG_STATE_HOME", str(code.with_name("another user")))
    with pytest.raises(UserError, match=r"mine.py:Mine.*--trust-code"):
        impasto.resume("moved")
    assert impasto.resume("moved", trust_code=True).step == 9
    assert impasto.resume("moved", settings={"train.steps": 10}).step == 10


def in_the_recipe(run, path):
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("recipe: diffusion", f"recipe: {path}"))


def in_the_network(run, path):
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("type: unet", f"type: {path}"))


def in_the_tokenizer(run, path):
    record = json.loads((run / "data.json").read_text())
    about = {"type": path, "config": {}, "data": dict(record["spec"]), "levels": [], "identity": ""}
    record["spec"]["tokenizer"] = about
    (run / "data.json").write_text(json.dumps(record))


def in_the_stages(run, path):
    shutil.copytree(run, run.with_name("first"))
    shutil.rmtree(run)
    shutil.copytree(run.with_name("first"), run / "autoencoder")
    stages = {"recipe": "diffusion", "given": {"model": {"network": path}}, "roots": []}
    stages |= {"format_version": 1, "first": "autoencoder", "share": 0.5, "steps": 1, "side": 8}
    (run / "stages.json").write_text(json.dumps(stages))


@pytest.mark.parametrize("name", [in_the_recipe, in_the_network, in_the_tokenizer, in_the_stages])
def test_no_command_runs_the_code_of_a_run_from_elsewhere(cli, code, shapes, trained, name):
    run = shutil.copytree(trained["diffusion"], code.with_name("runs") / "theirs")
    name(run, "mine.py:Mine")
    outcome = cli("resume", run, "train.steps=9")
    assert (outcome.status, "--trust-code" in outcome.err) == (2, True)
    for command in (
        ["train", "diffusion", shapes, "--out", run],
        ["train", "diffusion", shapes, "--out", run, "--dry-run"],
        ["info", run],
        ["compare", run.parent],
        ["export", run, "--out", "exported", "--no-samples"],
        ["eval", run, shapes, "--metrics", "nothing"],
    ):
        cli(*command)
    assert not code.with_name("ran").exists()
