"""What a GPU run depends on, as far as a CPU can show it."""

import multiprocessing
import os
import sys
from unittest import mock

import pytest
import torch
from support.runs import assert_same_bits, stopped_at
from support.tiny import TINY, train_tiny
from support.toys import Regression, fit, with_batch_norm
from torch import nn

from impasto import ImpastoError, UserError
from impasto.core import devices
from impasto.engine import internals, tuning
from impasto.engine.learner import Learner
from impasto.engine.loader import automatic_workers

CUDA, MPS = torch.device("cuda"), torch.device("mps")


def compiling_with(backend):
    compile_ = torch.compile
    torch.compiler.reset()
    return mock.patch.object(torch, "compile", lambda call, **_: compile_(call, backend=backend))


def without_headers(graph, inputs):
    raise OSError("Python.h: No such file or directory")


def test_a_compile_that_fails_warns_and_goes_on_eagerly(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(tuning, "_can_compile", lambda device: True)
    run, compiled = tmp_path / "run", {"train.compile": True}
    with compiling_with(without_headers):
        with stopped_at(2):
            fit(Regression(), run, compiled)
        with stopped_at(4):
            fit(Regression(), run, compiled)
    assert capsys.readouterr().err.count("Python.h") == 2

    monkeypatch.setattr(tuning, "_can_compile", lambda device: False)
    fit(Regression(), run, compiled)
    assert "goes on without compiling" in capsys.readouterr().err
    fit(Regression(), tmp_path / "eager")
    assert_same_bits(run, tmp_path / "eager")
    with pytest.raises(UserError, match=r"needs a C\+\+ compiler"):
        fit(Regression(), tmp_path / "new", compiled)


def test_a_compile_that_fails_in_the_backward_pass_goes_on_eagerly(tmp_path, capsys):
    from torch._dynamo.backends.common import aot_autograd
    from torch._inductor.exc import InductorError

    failing = mock.Mock(side_effect=InductorError(OSError("Python.h"), None))
    backend = aot_autograd(fw_compiler=lambda graph, _: graph, bw_compiler=lambda *_: failing())
    with compiling_with(backend):
        fit(Regression(with_batch_norm), tmp_path / "run", {"train.compile": "aot_eager"})
    assert capsys.readouterr().err.count("Python.h") == 1
    fit(Regression(with_batch_norm), tmp_path / "eager")
    assert_same_bits(tmp_path / "run", tmp_path / "eager")


def test_a_fault_of_the_network_is_not_blamed_on_the_compiler(tmp_path, capsys):
    with compiling_with("eager"), pytest.raises(RuntimeError, match="cannot be multiplied"):
        fit(Regression(lambda: nn.Linear(3, 1)), tmp_path, {"train.compile": "aot_eager"})
    assert "compiling has failed" not in capsys.readouterr().err


def test_a_backward_pass_that_cannot_begin_again_names_the_way_out(tmp_path):
    from torch._inductor.exc import InductorError

    with (
        mock.patch.object(torch.Tensor, "backward", side_effect=InductorError(OSError(), None)),
        pytest.raises(ImpastoError, match=r"train\.compile=false"),
    ):
        fit(Regression(), tmp_path)


@pytest.mark.parametrize("is_tested", {False, internals.ARE_TESTED})
def test_a_weight_used_without_gradients_first_still_gets_one(tmp_path, monkeypatch, is_tested):
    class Twice(Regression):
        def loss(self, batch, step):
            assert torch.is_autocast_cache_enabled() == is_tested
            step.reuse("target", lambda: self.model(batch[0]))
            return super().loss(batch, step)

    monkeypatch.setattr(internals, "ARE_TESTED", is_tested)
    trained = fit(Twice(), tmp_path, {"train.precision": "bf16"})
    assert (trained.model.weight != Regression().model.weight).all()


@pytest.mark.slow(but=["diffusion", "gan", "vqvae", "pix2pix"])
@pytest.mark.parametrize("name", TINY, ids=lambda name: name.rpartition(":")[2])
def test_each_trained_weight_gets_a_gradient_in_bf16(name, request, tmp_path):
    data = request.getfixturevalue("captioned" if name.endswith("+text") else "shapes")
    tokenizer = request.getfixturevalue("tokenizer") if "tokenizer" in TINY[name] else None
    apply, trained, reached = Learner._apply, set(), set()

    def watched(learner, phase, group, logged):
        trained.update(key for each in learner.groups.values() for key in each.named)
        reached.update(key for key, weight in group.named.items() if weight.grad is not None)
        return apply(learner, phase, group, logged)

    def without_gradient(precision):
        settings = {"train.precision": precision, "train.steps": 4 if "vqgan" in name else 2}
        settings |= {"train.batch_size": 4, "validation.every": None, "preview.every": None}
        reached.clear()
        with mock.patch.object(Learner, "_apply", watched):
            train_tiny(name, data, tmp_path / precision, settings, tokenizer)
        assert reached
        return trained - reached

    # These two hold weights that their settings leave unused, in any precision.
    unused = without_gradient("fp32") if name in ("gan+text", "music+attention") else set()
    assert without_gradient("bf16") == unused


def test_the_cublas_workspace_is_set_before_the_recipe_computes(tmp_path):
    class Measuring(Regression):
        def initialize(self, batch):
            self.workspace = os.environ.get("CUBLAS_WORKSPACE_CONFIG")

    with mock.patch.dict(os.environ):
        os.environ.pop("CUBLAS_WORKSPACE_CONFIG", None)
        assert fit(Measuring(), tmp_path, {"train.deterministic": True}).workspace == ":4096:8"


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(("own", "used"), [("none", "tf32"), ("tf32", "tf32"), ("ieee", "ieee")])
def test_cuda_switches_respect_the_callers_and_are_put_back(own, used, deterministic):
    matmul = torch.backends.cuda.matmul
    try:
        matmul.fp32_precision = own
        with tuning.tuned(CUDA, deterministic=deterministic):
            assert matmul.fp32_precision == used
            assert torch.backends.cudnn.benchmark != deterministic
            assert own != "none" or matmul.allow_tf32  # which the compiler may read
        assert (matmul.fp32_precision, torch.backends.cudnn.benchmark) == (own, False)
    finally:
        matmul.fp32_precision = "none"
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize("device", [MPS, CUDA])
def test_weights_are_contiguous_on_mps_only(device):
    class Unmoved(nn.Conv2d):
        def to(self, *_device, **layout):
            return super().to(**layout) if layout else self

    layer = devices.place(Unmoved(2, 2, 3).to(memory_format=torch.channels_last), device)
    assert layer.weight.is_contiguous() == (device == MPS)


@pytest.mark.parametrize(
    ("method", "program", "workers"),
    [("fork", "mine.py", 4), ("spawn", "mine.py", 0), ("forkserver", "bin/impasto", 4)],
)
def test_automatic_workers_never_run_a_script_again(monkeypatch, method, program, workers):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: method)
    monkeypatch.setattr(sys, "argv", [program])
    assert (automatic_workers(CUDA), automatic_workers(MPS)) == (workers, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is a shell script")
@pytest.mark.parametrize(
    ("answer", "device", "visible", "warnings"),
    [
        ("echo RTX 4090", "auto", "0", 1),
        ("echo RTX 4090", "cpu", "0", 0),
        ("echo RTX 4090", "auto", "", 0),
        ("echo No devices were found; exit 6", "auto", "0", 0),
    ],
)
def test_an_unusable_card_is_named(
    tmp_path, monkeypatch, capsys, answer, device, visible, warnings
):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{answer}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    devices._warn_of_an_unused_gpu.cache_clear()
    assert devices.choose_device(device).type == devices.choose_device(device).type == "cpu"
    said = capsys.readouterr().err
    assert said.count("NOT BEING USED") == said.count("RTX 4090") == warnings
