"""`impasto doctor` describes the installation, and notices a device that does not train."""

import json
import os
import sys
from importlib import metadata

import pytest
import torch
from simulated_device import DEVICE, simulated

import impasto
from impasto.engine.learner import Learner


@pytest.fixture(autouse=True)
def _without_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_it_reports_versions_and_trains_without_leaving_a_trace(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    state = torch.get_rng_state()
    status, out, _ = cli("doctor", "--json")
    found = json.loads(out)
    assert (status, found["trains"], found["device"]) == (0, True, "cpu")
    assert found["versions"]["torch"] == torch.__version__
    assert found["versions"]["pillow"] == metadata.version("pillow")
    assert found["extras"]["heic"] == {"pillow-heif": metadata.version("pillow-heif")}
    assert found["extras"]["lora"].keys() == {"peft"}
    assert "dev" not in found["extras"]
    assert torch.equal(torch.get_rng_state(), state)
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_comes_with_the_way_to_install_it(cli, monkeypatch):
    monkeypatch.setattr(metadata, "requires", lambda _: ['no-such-package>=1; extra == "ui"'])
    status, out, _ = cli("doctor")
    assert status == 0
    assert "no-such-package is missing: pip install 'impasto[ui]'" in out


def fail(*_):
    raise RuntimeError("no kernel image is available")


@pytest.mark.parametrize(
    ("apply", "said"), [(fail, "no kernel image"), (lambda *_: True, "The loss went from")]
)
def test_a_device_that_fails_or_learns_nothing_is_reported(cli, monkeypatch, apply, said):
    monkeypatch.setattr(Learner, "_apply", apply)
    status, out, _ = cli("doctor")
    assert status == 1
    assert "FAILS" in out
    assert said in out


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for nvidia-smi is a shell script")
def test_a_card_that_pytorch_cannot_use_is_a_problem_unless_it_is_hidden(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GeForce 9, 8192 MiB, 600.1'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    found = impasto.doctor()
    assert found["cards"] == ["GeForce 9, 8192 MiB, 600.1"]
    assert "cannot use the NVIDIA card" in found["problems"][0]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    found = impasto.doctor()
    assert (found["problems"], found["reason"]) == ([], "CUDA_VISIBLE_DEVICES hides every GPU.")


def test_it_trains_on_a_device_that_is_not_the_cpu():
    with simulated() as device:
        found = impasto.doctor()
    assert (found["device"], found["trains"]) == (str(DEVICE), True)
    assert device.kernels > 1000
