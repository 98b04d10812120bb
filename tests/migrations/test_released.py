"""What the first release, and commits soon after it, have stored still opens.

A zip file under released/ holds tiny runs that the commit of its name wrote, each stopped at step 4
of 8, and in `expected.safetensors` what their models gave then. `resumed.json` has the losses that
the same commit went on to log. Add one whenever a release stores something new; never write one
again.
"""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support.learning import pictures_from
from support.runs import rows_of
from support.tiny import translates

import impasto
from impasto.core import catalog
from impasto.storage.atomic import read_tensors, write_tensors

RELEASED = Path(__file__).parent / "released"
ARCHIVES = sorted(RELEASED.glob("*.zip"))
(WITH_EVERY_FORMAT,) = (a for a in ARCHIVES if "tokens.npz" in zipfile.ZipFile(a).namelist())


def unpacked(archive, folder):
    with zipfile.ZipFile(archive) as file:
        file.extractall(folder)
    return folder


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
@pytest.mark.slow(but=["d78aa3d-gan", "d78aa3d-music", "d78aa3d-translation-1", "*-parts"])
def test_stored_runs_load_and_resume(archive, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a run names its perceptual backbone as it was typed
    expected = load_file(unpacked(archive, tmp_path) / "expected.safetensors")
    given, shapes = expected.pop("input"), tmp_path / "shapes"
    for name, pictures in expected.items():
        encoder = "./encoder" if name.endswith("+text") else None
        model = impasto.load(tmp_path / name, device="cpu", text_encoder=encoder)
        torch.testing.assert_close(pictures_from(model, given), pictures, atol=1e-4, rtol=0)
        about = impasto.info(tmp_path / name)
        if (tmp_path / name / "checkpoints").exists():
            data = [shapes / "blue", shapes / "red"] if translates(about["recipe"]) else shapes
            data = None if name == "music" else data  # its run holds the notes
            data, moved = ("captioned", {"text.encoder": encoder}) if encoder else (data, {})
            run = impasto.resume(tmp_path / name, data=data, settings=moved)
            assert (about["step"], run.step) == (4, 8)
    if (tmp_path / "resumed.json").exists():
        for name, rows in json.loads((tmp_path / "resumed.json").read_text()).items():
            for row, losses in zip(rows_of(name)[2:], rows, strict=True):
                assert {key: row[key] for key in losses} == pytest.approx(losses, rel=2e-3), name


def test_stored_tokens_decode(tmp_path):
    folder = unpacked(WITH_EVERY_FORMAT, tmp_path)
    found = impasto.decode(folder / "vqvae", folder / "tokens.npz", out=folder / "decoded")
    again = impasto.reconstruct(folder / "vqvae", folder / "shapes", out=folder / "again")
    assert [path.read_bytes() for path in found] == [path.read_bytes() for path in again] != []


def from_the_future(path):
    if path.suffix == ".safetensors":
        tensors, header = read_tensors(path)
        write_tensors(
            path, {k: v.clone() for k, v in tensors.items()}, header | {"format_version": 99}
        )
    elif path.suffix == ".npz":
        np.savez(path, **dict(np.load(io.BytesIO(path.read_bytes()))) | {"format_version": 99})
    elif path.suffix == ".json":
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    else:
        path.write_text(path.read_text().replace("format_version: ", "format_version: 99 #"))


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("vqvae/config.yaml", "resume vqvae"),
        ("vqvae/data.json", "resume vqvae"),
        ("vqvae/checkpoints/step-00000004.safetensors", "resume vqvae --data shapes"),
        ("sharded/checkpoints/step-00000004.safetensors", "resume sharded --data shapes"),
        ("music/songs.safetensors", "resume music"),
        ("vqvae/model/config.json", "encode vqvae shapes --out new.npz"),
        ("vqvae/warnings.json", "info vqvae"),
        ("vqvae/evaluation/scores.json", "export vqvae --out new"),
        ("imported/imported.json", "info imported"),
        ("tokens.npz", "decode vqvae tokens.npz --out new"),
    ],
)
def test_a_format_from_the_future_is_refused_and_left_alone(
    cli, name, command, tmp_path, monkeypatch
):
    monkeypatch.chdir(unpacked(WITH_EVERY_FORMAT, tmp_path))
    from_the_future(tmp_path / name)
    before, outcome = (tmp_path / name).read_bytes(), cli(*command.split())
    assert (outcome.status, "version 99" in outcome.err, "Upgrade" in outcome.err) == (
        2,
        True,
        True,
    )
    assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("command", ["sample", "walk", "translate", "eval"])
def test_no_family_takes_over_the_flag_of_another(command):
    """The command line has one type for each flag, which must suit all that take it."""
    kinds = {}
    for plugin in catalog.plugins():
        for name, (kind, _) in plugin.flags(command).items():
            assert kinds.setdefault(name, kind) == kind, name
