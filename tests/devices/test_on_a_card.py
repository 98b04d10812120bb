"""What only a real GPU can show. `make gpu-check` runs these, with the other tests marked gpu.

BENCHMARK_DEVICE=mps runs them on a Mac, and BENCHMARK_DEVICE=cpu tries the tests themselves.
"""

import math
import os
from unittest import mock

import pytest
import torch
from half_operations import assert_agrees_with_float32, every_half_operation
from support.pictures import write_shapes
from support.runs import final_state, rows_of, stopped_at
from support.tiny import train_tiny
from tiny_runs import (
    ONLY_STEPS,
    TinyRuns,
    assert_agrees_with_the_cpu,
    every_recipe,
    every_replayable_recipe,
    first_losses,
    outputs_of,
)

import impasto
from impasto.engine.graphs import Graphs
from impasto.models.translation.denoise import DenoiseRecipe

DEVICE = os.environ.get("BENCHMARK_DEVICE", "cuda")
IS_CUDA = DEVICE.startswith("cuda")
pytestmark = [pytest.mark.gpu] if IS_CUDA else []

ON_DEVICE = ONLY_STEPS | {"train.device": DEVICE, "train.precision": "fp32"}


@every_recipe
def test_on_a_gpu_a_step_and_the_samples_agree_with_the_cpu(recipe, request, monkeypatch):
    run = assert_agrees_with_the_cpu(TinyRuns(recipe, request), DEVICE, tolerance=0.02)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # it could tip a token
    ours, expected = (
        outputs_of(impasto.load(run, device=device, trust_code=True)) for device in (DEVICE, "cpu")
    )
    assert (ours - expected).abs().mean() < 0.01


@every_recipe
def test_on_a_gpu_bf16_gives_nearly_the_losses_of_fp32(recipe, request):
    if IS_CUDA and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this card has no bf16")
    runs = TinyRuns(recipe, request)
    exact, mixed = (
        first_losses(runs.train(name, ON_DEVICE | {"train.precision": name}))
        for name in ("fp32", "bf16")
    )
    assert mixed != exact
    assert mixed == pytest.approx(exact, rel=0.1, abs=0.02)


@every_recipe
def test_on_a_gpu_fp16_finds_a_loss_scale_for_each_phase(recipe, request):
    settings = {"train.precision": "fp16", "train.steps": 24, "log.every": 24}
    run = TinyRuns(recipe, request).train("run", ON_DEVICE | settings)
    (row,) = rows_of(run)
    losses = [value for key, value in row.items() if key.endswith("/loss")]
    assert len(losses) >= sum(key.startswith("lr/") for key in row)  # a skipped update logs none
    assert all(map(math.isfinite, losses))
    assert all(value.isfinite().all() for value in final_state(run).values())


@every_recipe
def test_on_a_gpu_a_compiled_step_agrees_with_an_eager_one(recipe, request, capsys):
    from torch._dynamo.utils import counters
    from torch._inductor import config

    torch.compiler.reset()
    counters.clear()
    runs, compiler = TinyRuns(recipe, request), "inductor" if IS_CUDA else "aot_eager"
    eager = runs.train("eager", ON_DEVICE)
    with config.patch(fallback_random=True):  # dropout then draws the eager step's numbers
        compiled = runs.train("compiled", ON_DEVICE | {"train.compile": compiler})
    assert counters["stats"]["unique_graphs"]
    assert "has failed" not in capsys.readouterr().err
    assert first_losses(compiled) == pytest.approx(first_losses(eager), rel=0.02, abs=1e-3)


only_on_cuda = pytest.mark.skipif(not IS_CUDA, reason="only CUDA takes this path")


@only_on_cuda
@every_half_operation
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_on_a_gpu_an_operation_in_16_bits_agrees_with_float32(name, dtype):
    if dtype == torch.bfloat16 and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this card has no bf16")
    assert_agrees_with_float32(name, (33, 40), torch.device(DEVICE), dtype)


def last_numbers(run):
    return {k: v for k, v in rows_of(run)[-1].items() if k.endswith(("/loss", "/grad_norm"))}


@only_on_cuda
@every_replayable_recipe
def test_on_a_gpu_a_replayed_run_agrees_with_an_eager_one(recipe, request, capsys):
    runs, settings = TinyRuns(recipe, request), ON_DEVICE | {"train.steps": 12}
    eager = runs.train("eager", settings | {"train.compile": False})
    between = {f"{name}.every": 5 for name in ("validation", "preview", "checkpoint")}
    with mock.patch.object(Graphs, "_replayed", autospec=True, side_effect=Graphs._replayed) as spy:
        replayed = runs.train("replayed", settings | between)
        runs.train("mixed", settings | {"train.precision": "auto"})  # it checks its own graphs
    assert spy.call_count >= 8
    assert "cannot be replayed" not in capsys.readouterr().err
    assert last_numbers(replayed) == pytest.approx(last_numbers(eager), rel=0.05, abs=5e-3)


@only_on_cuda
def test_on_a_gpu_a_replayed_run_keeps_its_dropout_across_a_resume(request, capsys):
    runs = TinyRuns("diffusion", request)
    settings = ON_DEVICE | {"train.steps": 12, "model.network.dropout": 0.2}
    eager = runs.train("eager", settings | {"train.compile": False})
    with stopped_at(6):
        runs.train("replayed", settings)
    resumed = impasto.resume(runs.folder / "replayed")
    assert "cannot be replayed" not in capsys.readouterr().err
    assert last_numbers(resumed) == pytest.approx(last_numbers(eager), rel=0.02)


@only_on_cuda
def test_on_a_gpu_a_run_outlives_a_spoiled_capture_and_is_not_replayed(request, capsys):
    def waiting(self, batch, step, loss=DenoiseRecipe._loss):
        if torch.cuda.is_current_stream_capturing():
            batch["a"].sum().item()
        return loss(self, batch, step)

    runs, settings = TinyRuns("denoise", request), ON_DEVICE | {"train.steps": 6}
    eager = runs.train("eager", settings | {"train.compile": False})
    with mock.patch.object(DenoiseRecipe, "_loss", waiting):
        tried = runs.train("tried", settings)
    assert capsys.readouterr().err.count("cannot be replayed") == 1
    assert last_numbers(tried) == pytest.approx(last_numbers(eager), rel=0.05)


@pytest.mark.skipif(not IS_CUDA, reason="only CUDA's allocator can be given a limit")
def test_on_a_gpu_a_real_lack_of_memory_lowers_the_micro_batch(tmp_path, capsys):
    data = write_shapes(tmp_path / "data", size=64)
    settings = ON_DEVICE | {"train.batch_size": 256, "train.micro_batch_size": 256}
    settings |= {"data.size": 64, "train.deterministic": True}  # no search for kernels
    torch.cuda.reset_peak_memory_stats()
    whole = train_tiny("diffusion", data, tmp_path / "whole", settings)
    limit = 0.6 * torch.cuda.max_memory_allocated()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        divided = train_tiny("diffusion", data, tmp_path / "divided", settings)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "ran out of memory" in capsys.readouterr().err
    assert first_losses(divided) == pytest.approx(first_losses(whole), rel=0.01)
