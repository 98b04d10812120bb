"""The sdist, the wheel that is built from it, and what works with the base dependencies alone."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tomllib
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support.places import ROOT
from support.tiny import TINY, words

import impasto

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OUTSIDE = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}

EACH_COMMAND = """
import contextlib, io, json, sys
from impasto.cli import main

for command in json.loads(sys.argv[1]):
    with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.redirect_stdout(said):
        try:
            main(command)
        except SystemExit as stop:
            print(json.dumps([stop.code, said.getvalue()]), file=sys.__stdout__)
"""


def run(*command, cwd, **variables):
    done = subprocess.run(command, cwd=cwd, env=OUTSIDE | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def needed(requirements, found, extras=()):
    """The installed distributions that these bring with them."""
    for wanted in map(Requirement, requirements):
        if not wanted.marker or any(wanted.marker.evaluate({"extra": e}) for e in ("", *extras)):
            distribution = metadata.distribution(wanted.name)
            if (key := (distribution.name, *wanted.extras)) not in found:
                found[key] = distribution
                needed(distribution.requires or (), found, wanted.extras)
    return found


def build(folder):
    """From a copy, which leaves the checkout clean."""
    litter = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info")
    for name in ("src", "tests"):
        shutil.copytree(ROOT / name, folder / "source" / name, ignore=litter)
    for path in filter(Path.is_file, ROOT.iterdir()):
        shutil.copy(path, folder / "source")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", "source", cwd=folder)
    return next(folder.glob("dist/*.tar.gz")), next(folder.glob("dist/*.whl"))


def install(wheel, folder):
    """A new environment. Its dependencies are links to ours, which spares a second PyTorch."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for distribution in needed(PROJECT["dependencies"], {}).values():
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(distribution.locate_file(top))
    pip = sys.executable, "-m", "pip", "--python", folder / "bin" / "python"
    run(*pip, "install", "--no-index", "--no-compile", wheel, cwd=folder)
    return folder / "bin"


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="the environment is made of symbolic links")
def test_the_wheel_holds_all_and_needs_only_the_base_dependencies(shapes, tmp_path):
    sdist, wheel = build(tmp_path)
    source = tmp_path / "source" / "src"
    ours = {str(p.relative_to(source)) for p in source.glob("impasto/**/*") if p.is_file()}
    assert {"impasto/py.typed", "impasto/demo_data/fashion-mnist.zip"} < ours
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == ours
    with tarfile.open(sdist) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    assert {"LICENSE", "NOTICE", "Makefile", "tests/conftest.py"} < held

    programs = install(wheel, tmp_path / "environment")
    assert impasto.__version__ in run(programs / "impasto", "--version", cwd=tmp_path)
    typed = {"_IMPASTO_COMPLETE": "complete_bash", "COMP_WORDS": "impasto ex", "COMP_CWORD": "1"}
    assert run(programs / "impasto", cwd=tmp_path, **typed) == "export\n"

    for name, content in {
        "images.h5": b"\x89HDF\r\n\x1a\n",
        "data.parquet": b"PAR1",
        "stack.czi": b"ZISRAWFILE".ljust(32, b"\0"),
        "a.heic": b"\0\0\0\x18ftypheic\0\0\0\0mif1heic",
    }.items():
        (tmp_path / name.partition(".")[2]).mkdir()
        (tmp_path / name.partition(".")[2] / name).write_bytes(content)
    tiny = words(TINY["diffusion"] | {"train.steps": 1})
    train = ["train", "diffusion", str(shapes), "--out"]
    preset = ["train", "diffusion/diffusers", str(shapes), "--out", "preset", "data.size=8"]
    domains = [str(shapes / "blue"), str(shapes / "red")]
    working = [
        ["demo", *tiny],
        ["demo", "music", "train.steps=1", "model.sampling.steps=2"],
        ["export", "runs/demo-diffusion", "--out", "ours"],
        [*preset, "train.steps=1", "train.batch_size=2"],
        ["train", "cut", *domains, "--out", "cut", *words(TINY["cut"] | {"train.steps": 1})],
    ]
    hinting = {
        "onnx": ["export", "ours", "--out", "out", "--format", "onnx"],
        "bioimageio": ["export", "cut", "--out", "out", "--format", "bioimageio"],
        "diffusers": ["export", "preset", "--out", "out", "--format", "diffusers"],
        "ui": ["ui", "runs"],
        "tensorboard": [*train, "board", *tiny, "log.tensorboard=true"],
        "wandb": [*train, "tracked", *tiny, "log.wandb=project"],
        "hdf5": ["check", "h5"],
        "parquet": ["check", "parquet"],
        "heic": ["check", "heic"],
        "microscopy": ["check", "czi"],
        "video": ["walk", "ours", "--out", "walk.mp4"],
        "lora": ["train", "lora", str(shapes), "--out", "adapter", "base=someone/something"],
    }
    extras = {name for name, needs in PROJECT["optional-dependencies"].items() if needs}
    assert hinting.keys() == extras - {"all", "bench", "dev"}
    commands = json.dumps([*working, *hinting.values()])
    lines = run(programs / "python", "-c", EACH_COMMAND, commands, cwd=tmp_path).splitlines()
    for extra, line in zip([*[None] * len(working), *hinting], lines, strict=True):
        status, said = json.loads(line)
        assert status == (2 if extra else 0), said
        assert extra is None or f"pip install 'impasto[{extra}]'" in said
    assert (tmp_path / "runs/demo-diffusion/samples/grid.png").exists()
