"""Training with CUDA graphs: the decision, the step markers and the fallback; then on a GPU."""

import pytest
import torch
from support.runs import assert_same_bits, final_state, rows_of, stopped_at
from support.tiny import TINY, train_tiny
from support.toys import Regression, fit, with_batch_norm
from torch import nn

import impasto
from impasto import ImpastoError, Loss, Phase, UserError
from impasto.core.nested import map_tensors
from impasto.engine import tuning
from impasto.engine.learner import Learner

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
GRAPHS = {"train.compile": "cuda_graphs"}
COMPILE = torch.compile
GATHERING = [name for name in ("vqvae", "dvae", "cyclegan") if name in TINY]


class Graphs:
    """Stands in for `torch.compile`. As with real graphs, a marker spoils all earlier outputs."""

    def __init__(self):
        self.events, self.outputs = [], []
        self.failure = lambda: None

    def compile(self, call, **options):
        def replay(*args, **kwargs):
            self.events.append("replay")
            self.failure()
            return self.noted(call(*args, **kwargs))

        return replay if options == {"mode": "reduce-overhead"} else call

    def noted(self, outputs):
        map_tensors(self.outputs.append, outputs)
        return outputs

    def mark(self):
        self.events.append("mark")
        while self.outputs:
            self.outputs.pop().untyped_storage().fill_(255)  # which is NaN


@pytest.fixture
def graphs(monkeypatch):
    graphs = Graphs()
    monkeypatch.setattr(tuning, "_can_compile", lambda device: True)
    monkeypatch.setattr(tuning, "can_capture", lambda device: True)
    monkeypatch.setattr(torch, "compile", graphs.compile)
    monkeypatch.setattr(torch.compiler, "cudagraph_mark_step_begin", graphs.mark)
    monkeypatch.setattr(torch.compiler, "reset", lambda: graphs.events.append("reset"))
    return graphs


class OwnLoss(nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return y, y.square().mean()


class TwoPhases(Regression):
    """Calls its network twice, logs an output as it is, and hands another to the second phase."""

    def __init__(self):
        super().__init__(lambda: OwnLoss(2, 2))

    def phases(self):
        return [Phase("main", self.first, "main"), Phase("second", self.second, "main")]

    def first(self, batch, step):
        step.keep("once", once := self.model(batch[0])[0])
        return Loss({"size": self.model(once)[1]})

    def second(self, batch, step):
        return Loss({"size": self.model(step.kept("once"))[1]})


def losses(run):
    return [{k: v for k, v in row.items() if "second" in k or "main" in k} for row in rows_of(run)]


def test_long_runs_on_cuda_get_graphs(monkeypatch):
    monkeypatch.setattr(tuning, "_can_compile", lambda device: True)
    for length in (20_000, None), (None, 30), (None, None):
        assert tuning.repays_compiling(CUDA, *length) == "cuda_graphs"
    assert tuning.repays_compiling(CUDA, 19_999, None) is False
    assert tuning.repays_compiling(CUDA, None, 29) is False
    assert tuning.repays_compiling(CPU, None, None) is True


def test_one_marker_comes_before_all_phases_and_micro_batches(graphs, tmp_path):
    settings = {"train.micro_batch_size": 2, "log.every": 3}
    fit(TwoPhases(), tmp_path / "graphs", settings | GRAPHS)
    assert graphs.events == (["mark"] + ["replay"] * 6) * 6
    fit(TwoPhases(), tmp_path / "eager", settings)
    assert_same_bits(tmp_path / "graphs", tmp_path / "eager")
    assert losses(tmp_path / "graphs") == losses(tmp_path / "eager")


def test_a_calibration_marks_its_steps_too(graphs, tmp_path):
    fit(TwoPhases(), tmp_path, GRAPHS | {"train.steps": None, "train.minutes": 0.002})
    assert graphs.events == (["mark"] + ["replay"] * 3) * graphs.events.count("mark")


def test_a_run_that_was_stored_as_compiled_gets_no_graphs(graphs, tmp_path):
    fit(Regression(), tmp_path, {"train.compile": True})
    assert graphs.events == []


@pytest.mark.parametrize(
    "error", [RuntimeError("not permitted when capturing"), torch.OutOfMemoryError("no room")]
)
def test_graphs_that_fail_are_dropped_before_the_micro_batch(graphs, tmp_path, capsys, error):
    def failure():
        if graphs.events.count("replay") == 4:  # in the second micro-batch of the second step
            raise error

    graphs.failure, settings = failure, {"train.micro_batch_size": 2}
    fit(Regression(with_batch_norm), tmp_path / "graphs", settings | GRAPHS)
    assert graphs.events == ["mark", "replay", "replay"] * 2 + ["reset"]
    said = capsys.readouterr().err
    assert said.count(f"with CUDA graphs ({error})") == 1
    assert "micro-batches of" not in said
    fit(Regression(with_batch_norm), tmp_path / "eager", settings)
    assert_same_bits(tmp_path / "graphs", tmp_path / "eager")


def test_a_fault_of_the_network_still_raises(graphs, tmp_path):
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        fit(Regression(lambda: nn.Linear(3, 1)), tmp_path, GRAPHS)


def test_an_overwritten_result_names_the_way_out(graphs, tmp_path):
    class Holding(Regression):
        def before_phase(self, name):
            raise RuntimeError("accessing tensor output of CUDAGraphs that has been overwritten")

    with pytest.raises(ImpastoError, match=r"train\.compile=true"):
        fit(Holding(), tmp_path, GRAPHS)


def test_processes_in_lockstep_get_no_graphs(graphs, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(Learner, "in_lockstep", True)
    fit(Regression(), tmp_path, GRAPHS)
    assert graphs.events == []
    assert "there are no CUDA graphs" in capsys.readouterr().err


def test_without_cuda_a_stored_run_goes_on_and_a_new_one_is_refused(tmp_path, capsys):
    with pytest.raises(UserError, match="needs a CUDA device"):
        fit(Regression(), tmp_path, GRAPHS)
    with stopped_at(2):
        fit(Regression(), tmp_path)
    fit(Regression(), tmp_path, GRAPHS)
    assert "goes on without compiling" in capsys.readouterr().err


@pytest.fixture(params=[name for name in TINY if "+" not in name and ":" not in name])
def train(request, shapes, tmp_path):
    name = request.param
    tokenizer = request.getfixturevalue("tokenizer") if "tokenizer" in TINY[name] else None
    halves = {"train.batch_size": 4, "train.micro_batch_size": 2}
    return lambda out, more: train_tiny(name, shapes, tmp_path / out, halves | more, tokenizer)


@pytest.mark.slow
@pytest.mark.parametrize("train", GATHERING, indirect=True)
def test_no_recipe_holds_a_graphs_output_beyond_its_step(graphs, train, monkeypatch):
    """Tracing finds the outputs that a network leaves in its attributes, besides its results.

    These recipes gather state for `after_update`.
    """

    def backend(graph, _):
        def replay(*inputs):
            given = {x.untyped_storage().data_ptr() for x in inputs if torch.is_tensor(x)}
            outputs = graph(*inputs)
            tensors = filter(torch.is_tensor, outputs)
            graphs.noted([x for x in tensors if x.untyped_storage().data_ptr() not in given])
            return outputs

        return replay

    monkeypatch.setattr(torch, "compile", lambda call, **_: COMPILE(call, backend=backend))
    spoiled = train("spoiled", GRAPHS)
    assert "mark" in graphs.events
    assert "reset" not in graphs.events
    assert_same_bits(spoiled, train("eager", {}))


ON_A_GPU = {"train.device": "cuda", "train.deterministic": True, "train.precision": "fp32"}


@pytest.mark.gpu
def test_graphs_agree_with_compiled_code_and_resume_exactly(train, tmp_path, capsys):
    from torch._inductor.cudagraph_trees import get_manager

    torch.compiler.reset()
    straight = train("straight", ON_A_GPU | GRAPHS)
    assert "goes on without" not in capsys.readouterr().err
    assert any(get_manager(0).roots.values())  # some graph was recorded
    with stopped_at(3):
        train("resumed", ON_A_GPU | GRAPHS)
    assert_same_bits(straight, impasto.resume(tmp_path / "resumed"))
    compiled = train("compiled", ON_A_GPU | {"train.compile": True})
    torch.testing.assert_close(final_state(straight), final_state(compiled), rtol=1e-2, atol=1e-3)


@pytest.mark.gpu
def test_replayed_dropout_and_batch_norm_resume_exactly(tmp_path):
    def model():
        return nn.Sequential(*with_batch_norm(), nn.Dropout())

    settings = ON_A_GPU | GRAPHS | {"train.micro_batch_size": 2}
    fit(Regression(model), tmp_path / "straight", settings)
    with stopped_at(3):
        fit(Regression(model), tmp_path / "resumed", settings)
    fit(Regression(model), tmp_path / "resumed", settings)
    assert_same_bits(tmp_path / "straight", tmp_path / "resumed")


@pytest.mark.gpu
def test_a_run_survives_a_capture_that_fails(tmp_path, capsys, monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("no capture today")

    monkeypatch.setattr(torch.cuda.CUDAGraph, "capture_begin", refuse)
    torch.compiler.reset()
    fit(Regression(), tmp_path, ON_A_GPU | GRAPHS)
    assert "no capture today" in capsys.readouterr().err
    assert rows_of(tmp_path)[-1]["step"] == 6
