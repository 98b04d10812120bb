"""What families declare is what the commands take, and another package can add its own."""

import inspect
import os
import subprocess
import sys

import pytest
import torch

import impasto
from impasto.core import catalog
from impasto.core.model_options import checked_options, has_command, options_of
from impasto.core.options import OF_COMMANDS, common_options, flag

PLUGIN = """
from typing import Annotated, TypedDict
from impasto import Family, Flag

class Options(TypedDict, total=False):
    loudness: Annotated[float, Flag("In decibels.")]

class Sounds(Family):
    title = "sounds"
    classes = {"recipe": {"hum": ".recipe:Hum"}}
    options = {"sample": Options}
"""


def keywords_of(function):
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]


@pytest.mark.parametrize("family", catalog.families(), ids=lambda family: family.title)
def test_the_declared_options_are_those_taken_and_every_declared_part_exists(family):
    models = [catalog.find("model", name) for name in family.classes["model"]]
    assert all(type(model.family) is type(family) for model in models)
    for command in family.options.keys() & family.commands.keys():
        function = family.resolve(family.commands[command])
        named = set(keywords_of(function))
        for model in models:
            methods = (vars(cls)[command] for cls in model.__mro__ if command in vars(cls))
            named.update(*map(keywords_of, methods))
        declared = family.declared(command)
        passed = {about.reads[0] if about.reads else n for n, (_, about) in declared.items()}
        assert passed - {"input"} <= named
        assert named - passed <= {"on_batch", "track"}  # callbacks, which a command supplies
    parts = family.evaluator, family.demo, *family.exporters.values(), *family.importers
    assert all(map(family.resolve, parts))


def test_an_installed_package_adds_flags_and_recipes_without_pytorch(tmp_path):
    (tmp_path / "sounds.py").write_text(PLUGIN)
    (record := tmp_path / "sounds-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: sounds\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[impasto.plugins]\nsounds = sounds:Sounds\n")
    script = (
        "import sys, impasto.cli, impasto.core.catalog as catalog\n"
        "print(catalog.names('recipe')['hum'])\n"
        "try: impasto.cli.main(['sample', '--help'])\n"
        "finally: assert 'torch' not in sys.modules"
    )
    paths = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | paths, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "sounds.recipe:Hum" in done.stdout
    assert "For sounds:\n  --loudness" in done.stdout


@pytest.mark.parametrize("command", OF_COMMANDS)
def test_a_commands_own_options_are_its_flags_and_no_family_redefines_one(cli, command):
    words = cli(command, "--help").out.split()
    for name in common_options(command).keys() - {"input"}:
        assert flag(name) in words
        assert not any(name in family.declared(command) for family in catalog.families())


def test_a_python_call_refuses_an_option_that_no_class_declares(trained, shapes, tmp_path):
    calls = [
        lambda: impasto.check(shapes, colum="text"),
        lambda: impasto.evaluate(trained["gan"], shapes, colum="text"),
        lambda: impasto.import_checkpoint(shapes, out=tmp_path / "out", colum="text"),
    ]
    for call in calls:
        with pytest.raises(impasto.UserError, match="--colum"):
            call()


def test_a_users_model_declares_nothing_and_takes_what_its_method_names(trained):
    class Plain(impasto.Model):
        def sample(self, n, *, seed=0, label=None, warmth=1.0):
            return torch.zeros(n, 3, 8, 8)

    gan = impasto.load(trained["gan"])
    model = Plain(impasto.Settings(), gan.spec)
    assert model.asks_for() == gan.asks_for() == "label"
    assert (has_command("sample", model), has_command("walk", model)) == (True, False)
    assert "on_batch" not in options_of("sample", model)
    for command in ("sample", "eval"):
        assert checked_options(command, model, {"warmth": 2}) == {"warmth": 2}
        with pytest.raises(impasto.UserError, match="does not take --truncation"):
            checked_options(command, model, {"truncation": 2})
