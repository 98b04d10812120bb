"""What families declare is what the commands take, and another package can add its own."""

import inspect
import os
import subprocess
import sys

import pytest

from impasto.core import catalog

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
            named.update(keywords_of(getattr(model, command)))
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
