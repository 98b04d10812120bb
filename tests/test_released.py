"""What each release has stored still opens, gives its pictures, and trains on.

A zip file under released/ holds tiny runs that the release of its name wrote from `shapes`, each
stopped at step 4 of 8, and in `expected.safetensors` what their models gave then. Add one whenever
a release stores something new; never write one again.
"""

import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import pictures_from

import impasto

ARCHIVES = sorted((Path(__file__).parent / "released").glob("*.zip"))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
def test_stored_runs_load_and_resume(archive, tmp_path):
    with zipfile.ZipFile(archive) as file:
        file.extractall(tmp_path)
    expected = load_file(tmp_path / "expected.safetensors")
    given = expected.pop("input")
    for name, pictures in expected.items():
        found = pictures_from(impasto.load(tmp_path / name, device="cpu"), given)
        torch.testing.assert_close(found, pictures, atol=1e-4, rtol=0)
        assert impasto.info(tmp_path / name)["step"] == 4
        assert impasto.resume(tmp_path / name, data=tmp_path / "shapes").step == 8
