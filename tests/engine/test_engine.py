"""The update itself, against what can be worked out by hand."""

import copy
import dataclasses
import math
import multiprocessing
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from safetensors.torch import load_file
from support.runs import after_each_step, assert_same_bits, final_state, rows_of, stopped_at
from support.toys import SGD, Regression, fit, line_data, with_batch_norm
from torch import nn

import impasto
from impasto import Diverged, Loss, Phase, UserError
from impasto.core.batches import data_order
from impasto.core.seeds import Noise
from impasto.engine import tuning
from impasto.engine.clock import Deadline

FULL = {"train.batch_size": 12}


def exported(run, name="model"):
    return load_file(run / name / "model.safetensors")


@pytest.mark.parametrize(
    ("table", "reference"),
    [
        ({"type": "adam", "betas": [0, 0.9]}, lambda p: torch.optim.Adam(p, 0.1, (0.0, 0.9))),
        ({"weight_decay": 0.5}, lambda p: torch.optim.AdamW(p, 0.1, weight_decay=0.5)),
        ({**SGD, "momentum": 0.9}, lambda p: torch.optim.SGD(p, 0.1, 0.9)),
    ],
)
@pytest.mark.parametrize("micro", [12, 3])
def test_training_equals_a_plain_loop(tmp_path, table, reference, micro):
    model, (x, y) = Regression().model, line_data().tensors
    optimizer, norms = reference(model.parameters()), []
    for _ in range(6):
        optimizer.zero_grad()
        (model(x) - y).square().mean().backward()
        norms.append(float(nn.utils.clip_grad_norm_(model.parameters(), 0.5)))
        optimizer.step()

    settings = {"optimizers.main": {**table, "lr": 0.1, "clip_norm": 0.5}}
    recipe = fit(Regression(), tmp_path, FULL | settings | {"train.micro_batch_size": micro})
    torch.testing.assert_close(recipe.model.state_dict(), model.state_dict())
    assert norms[0] > 0.5
    assert [row["main/grad_norm"] for row in rows_of(tmp_path)] == pytest.approx(norms, 1e-4)


@pytest.mark.parametrize("warmup", [False, True])
def test_the_exported_weights_are_the_moving_average(tmp_path, warmup):
    class Recorded(Regression):
        def after_update(self, group, *, applied):
            history.append(self.model.weight.clone())

    recipe, history = Recorded(), []
    average = recipe.model.weight.detach().clone()
    fit(recipe, tmp_path, {"ema.decay": 0.3, "ema.warmup": warmup})
    for count, weight in enumerate(history, 1):
        decay = min(0.3, count / (count + 9)) if warmup else 0.3
        average = decay * average + (1 - decay) * weight
    torch.testing.assert_close(exported(tmp_path)["weight"], average)
    assert torch.equal(recipe.model.weight, history[-1])


def test_without_an_average_the_live_weights_are_exported(tmp_path):
    recipe = fit(Regression(), tmp_path, {"ema.decay": 0})
    assert torch.equal(exported(tmp_path)["weight"], recipe.model.weight)


class Pair(impasto.Recipe):
    def __init__(self):
        super().__init__()
        self.model, self.critic = nn.Linear(2, 1), nn.Linear(1, 1)
        self.frozen = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout())
        self.calls, self.computed = [], []

    def groups(self):
        return {"model": [self.model], "critic": [self.critic]}

    def phases(self):
        return [
            Phase("first", self.first, "model", every=2),
            Phase("second", self.second, "critic", start=1, stop=4),
        ]

    def scheduled(self, step, total):
        return {"progress": step / total}

    def before_phase(self, name):
        self.calls.append(name)

    def first(self, batch, step):
        assert (self.model.weight.requires_grad, self.critic.weight.requires_grad) == (True, False)
        step.keep("output", output := self.model(self.frozen(batch[0])))
        terms = {"a": self.critic(output).mean(), "b": output.mean() * step.values["progress"]}
        return Loss(terms, {"seven": torch.tensor(7.0)})

    def second(self, batch, step):
        def compute():
            self.computed.append(step.index)
            return self.model(batch[0])

        output = step.reuse("output", compute)
        assert not output.requires_grad
        return Loss({"c": self.critic(output).mean()})


def test_phases_keep_their_order_and_cadence_and_share_values(tmp_path):
    recipe = fit(Pair(), tmp_path)
    assert recipe.calls == ["first", "second", "second", "first", "second", "first"]
    assert recipe.computed == [2]
    row = rows_of(tmp_path)[3]
    assert (row["step"], row["progress"], row["first/seven"]) == (4, 0.5, 7)
    assert row["first/loss"] == pytest.approx(row["first/a"] + row["first/b"])


def test_a_network_in_no_group_is_frozen(tmp_path):
    recipe = Pair()
    before = copy.deepcopy(recipe.frozen.state_dict())
    fit(recipe, tmp_path)
    torch.testing.assert_close(recipe.frozen.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("method", "replacement", "message"),
    [
        ("groups", lambda r: {"model": [r.model], "critic": [r.critic, r.model]}, "one optimizer"),
        ("groups", lambda r: {"model": [r.model], "critic": [nn.Linear(1, 1)]}, "an attribute"),
        ("phases", lambda r: [Phase("a", r.first, "modle")], "Did you mean model"),
        ("phases", lambda r: [Phase("a", r.first, "model")] * 2, "a name of its own"),
        ("first", lambda r, batch, step: Loss({"a": r.model(batch[0])}), "Take the mean"),
    ],
)
def test_a_faulty_recipe_is_explained(tmp_path, method, replacement, message):
    with mock.patch.object(Pair, method, replacement), pytest.raises(UserError, match=message):
        fit(Pair(), tmp_path)


@dataclasses.dataclass(frozen=True)
class Point:
    x: torch.Tensor
    name: str


def test_batches_may_be_nested_in_any_way(tmp_path):
    class Nested(Regression):
        def loss(self, batch, step):
            point, (y, nothing) = batch["point"], batch["rest"]
            assert (point.name, nothing, y.dtype) == (["p"] * 4, None, torch.float32)
            return super().loss((point.x, y), step)

    items = [{"point": Point(x, "p"), "rest": (y.double().numpy(), None)} for x, y in line_data()]
    fit(Nested(), tmp_path / "nested", data=items)
    fit(Regression(), tmp_path / "plain")
    assert_same_bits(tmp_path / "nested", tmp_path / "plain")


def test_dropout_and_a_datasets_own_randomness_resume_exactly(tmp_path):
    class Jittered(torch.utils.data.Dataset):
        def __len__(self):
            return 6

        def __getitem__(self, index):
            return torch.rand(2) + np.random.rand(), torch.ones(1)

    def run(name):
        model = lambda: nn.Sequential(nn.Dropout(), nn.Linear(2, 1))  # noqa: E731
        fit(Regression(model), tmp_path / name, data=Jittered())

    run("straight")
    with stopped_at(2):
        run("resumed")
    run("resumed")
    assert_same_bits(tmp_path / "straight", tmp_path / "resumed")


def test_a_step_that_is_not_finite_is_skipped_and_counted(tmp_path, capsys):
    settings = {"optimizers.main": {"type": "adam"}, "checkpoint": {"every": 1, "keep": 9}}
    fit(Regression(with_batch_norm, poisoned={2}), tmp_path, settings)
    before, after = (load_file(tmp_path / f"checkpoints/step-{s:08d}.safetensors") for s in (2, 3))
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert all(value.isfinite().all() for value in final_state(tmp_path).values())
    assert [row["skipped"] for row in rows_of(tmp_path)] == [0, 0, 1, 1, 1, 1]
    assert "step 3 (main) was skipped" in capsys.readouterr().err


def test_a_streak_stops_the_run_at_a_checkpoint_that_trains_on(tmp_path):
    settings = {"train.steps": 20, "train.max_skipped": 6, "checkpoint": {"every": 2, "keep": 2}}
    with pytest.raises(Diverged, match=r"step 4 is good.*optimizers\.main\.lr=0\.025"):
        fit(Regression(poisoned=range(5, 99)), tmp_path / "broken", settings)
    assert impasto.Run(tmp_path / "broken").step == 4
    for name in ("broken", "healthy"):
        fit(Regression(), tmp_path / name, settings)
    assert_same_bits(tmp_path / "broken", tmp_path / "healthy")


def test_weights_that_have_blown_up_are_not_the_ones_to_resume_from(tmp_path):
    settings = {"train.steps": 50, "train.max_skipped": 5, "checkpoint.every": 1}
    with pytest.raises(Diverged):
        fit(Regression(), tmp_path, settings | {"optimizers.main.lr": 1e30})
    fit(Regression(), tmp_path, settings)
    assert rows_of(tmp_path)[-1]["main/loss"] < 0.5


def test_fp16_backs_off_until_the_gradient_fits(tmp_path):
    x, y = line_data().tensors
    far = torch.utils.data.TensorDataset(x, 10 * y)
    fit(Regression(), tmp_path, FULL | {"train.precision": "fp16", "train.steps": 40}, data=far)
    rows = rows_of(tmp_path)
    assert 0 < rows[-1]["skipped"] < 10
    first = next(row for row in rows if "main/loss" in row)
    fit(Regression(), tmp_path / "exact", FULL, data=far)
    assert first["main/grad_norm"] == pytest.approx(
        rows_of(tmp_path / "exact")[0]["main/grad_norm"], 0.01
    )
    assert rows[-1]["main/loss"] < first["main/loss"] / 10


@pytest.mark.filterwarnings("ignore:Error detected")
def test_anomaly_detection_names_the_operation(tmp_path):
    with pytest.raises(Diverged, match="PowBackward"):
        fit(Regression(poisoned={1}), tmp_path, {"train.detect_anomaly": True})
    assert not torch.is_anomaly_enabled()


def test_validation_is_weighted_by_count_and_runs_in_eval_mode(tmp_path):
    model = lambda: nn.Sequential(nn.Dropout(), nn.Linear(2, 1))  # noqa: E731
    held_out = line_data(7)
    recipe = fit(Regression(model), tmp_path, validation=held_out)
    recipe.model.load_state_dict(exported(tmp_path))
    expected = recipe.eval().validate(held_out.tensors, None)["error"]
    assert rows_of(tmp_path)[-1]["validation/error"] == pytest.approx(expected.item())


def test_validation_has_fixed_noise_and_a_bounded_size(tmp_path):
    class Noisy(Regression):
        def validate(self, batch, step):
            sizes.append(len(batch[0]))
            return {"error": step.noise.normal().mean() + torch.rand(())}

    sizes = []
    fit(Noisy(), tmp_path, {"validation": {"every": 3, "max_items": 5}}, validation=line_data())
    assert sizes == [4, 1, 4, 1]
    assert len({row["validation/error"] for row in rows_of(tmp_path)[2::3]}) == 1


def test_the_best_model_survives_a_resume(tmp_path):
    class Scripted(Regression):
        def validate(self, batch, step):
            return {"error": torch.tensor([9, 5, 1, 4, 3, 2, 6.0][step.index])}

    settings = {"validation.every": 1}
    with stopped_at(2):
        fit(Scripted(), tmp_path, settings, validation=line_data())
    at_its_best = exported(tmp_path)
    fit(Scripted(), tmp_path, settings, validation=line_data())
    torch.testing.assert_close(exported(tmp_path, "best"), at_its_best)
    assert not torch.equal(exported(tmp_path)["weight"], at_its_best["weight"])


def test_batch_norm_is_refitted_to_the_averaged_weights(tmp_path):
    class Refitted(Regression):
        def refit(self, batch, step):
            self.model(batch[0])

    slow = FULL | {"ema": {"decay": 0.99, "warmup": False}}
    fit(Refitted(with_batch_norm), tmp_path / "refitted", slow | {"checkpoint.every": 1})
    weights = exported(tmp_path / "refitted")
    variance = (line_data().tensors[0] @ weights["0.weight"].T).var(0)
    torch.testing.assert_close(weights["1.running_var"], variance)
    fit(Regression(with_batch_norm), tmp_path / "plain", slow)
    live = [
        final_state(tmp_path / name)["recipe/model.1.running_var"] for name in ("refitted", "plain")
    ]
    assert torch.equal(*live)


def test_accumulation_with_batch_norm_says_how_many_it_sees(tmp_path, capsys):
    fit(Regression(with_batch_norm), tmp_path, {"train.micro_batch_size": 2})
    assert "batch 4 (batch norm over 2)" in capsys.readouterr().err


def test_lengths_and_intervals_may_be_given_in_epochs(tmp_path):
    settings = {"train.steps": None, "train.epochs": 2.5, "train.batch_size": 2}
    intervals = {"log.every": "1/2epoch", "checkpoint": {"every": "1epoch", "keep": 9}}
    fit(Regression(), tmp_path, settings | intervals)
    assert [row["step"] for row in rows_of(tmp_path)] == [3, 6, 9, 12, 15]
    saved = sorted(int(path.stem[5:]) for path in (tmp_path / "checkpoints").iterdir())
    assert saved == [0, 6, 12, 15]


def test_a_run_without_an_end_goes_on_until_it_is_stopped(tmp_path):
    with stopped_at(150):
        endless = {"train.steps": None, "train.compile": False}
        fit(Regression(), tmp_path, endless | {"optimizers.main.schedule": "cosine"})
    assert rows_of(tmp_path)[-1]["lr/main"] == pytest.approx(0.1)


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only when a loss is computed."""

    class Clock:
        now, per_step = 0.0, 0.125

    loss = Regression.loss

    def timed(*arguments):
        Clock.now += Clock.per_step
        return loss(*arguments)

    monkeypatch.setattr(Regression, "loss", timed)
    for name in ("monotonic", "perf_counter", "process_time"):
        monkeypatch.setattr(f"time.{name}", lambda: Clock.now)
    return Clock


def test_minutes_become_steps_which_a_resume_keeps(tmp_path, clock):
    timed = {"train.steps": None, "train.minutes": 0.5, "optimizers.main.schedule": "linear"}
    timed |= {"log.every": None, "checkpoint.every": None}
    with stopped_at(50):
        fit(Regression(), tmp_path / "timed", timed)
    clock.per_step /= 8
    fit(Regression(), tmp_path / "timed", timed)
    steps = impasto.Run(tmp_path / "timed").step
    assert 0.85 * 240 < steps <= 240
    fit(Regression(), tmp_path / "counted", timed | {"train.minutes": None, "train.steps": steps})
    assert_same_bits(tmp_path / "timed", tmp_path / "counted")


def test_more_minutes_extend_a_run(tmp_path, clock):
    for minutes in (0.25, 0.5):
        settings = {"train.steps": None, "train.minutes": minutes, "log.every": None}
        fit(Regression(), tmp_path, settings | {"checkpoint.every": None})
    assert 0.85 * 240 < impasto.Run(tmp_path).step <= 240


def test_a_timed_run_keeps_to_its_time_when_the_machine_slows_down(tmp_path, clock, capsys):
    class Throttled(Regression):
        def loss(self, batch, step):
            clock.per_step = 0.25 if step.index > 20 else 0.125
            return super().loss(batch, step)

    fit(Throttled(), tmp_path, {"train.steps": None, "train.minutes": 1, "log.every": None})
    assert 55 < clock.now < 66
    assert "Slower than calibrated" in capsys.readouterr().err


def test_an_early_stall_cuts_nothing():
    assert Deadline(100).steps_that_fit(elapsed=20, done=10, left=990) == 990


def test_a_long_gap_between_checkpoints_is_bounded_by_the_clock(tmp_path, clock):
    clock.per_step = 250
    fit(Regression(), tmp_path, {"train.steps": 7, "checkpoint.keep": 9})
    assert sorted(int(p.stem[5:]) for p in (tmp_path / "checkpoints").iterdir()) == [0, 3, 6, 7]


def test_process_wide_switches_act_and_are_put_back(tmp_path):
    class Watching(Regression):
        def before_phase(self, name):
            seen.append(torch.are_deterministic_algorithms_enabled())

    seen = []
    fit(Watching(), tmp_path, {"train.deterministic": True})
    assert all(seen)
    assert not torch.are_deterministic_algorithms_enabled()


def test_only_long_runs_are_compiled_by_default(monkeypatch):
    monkeypatch.setattr(tuning, "_can_compile", lambda device: True)
    cpu, cuda = torch.device("cpu"), torch.device("cuda")
    assert not tuning.repays_compiling(cpu, 3000, None)
    assert not tuning.repays_compiling(cuda, None, 3)
    assert tuning.repays_compiling(cuda, None, 600)
    assert tuning.repays_compiling(cpu, 10**6, None)


@given(st.integers(1, 40), st.integers(0, 100), st.integers(1, 90), st.integers(0, 5))
def test_the_data_order_is_a_function_of_the_position(size, start, count, seed):
    epochs = math.ceil((start + count) / size)
    whole, seeds = data_order(seed, size, range(epochs * size))
    assert (np.sort(whole.reshape(epochs, size)) == np.arange(size)).all()
    assert len(set(seeds.tolist())) == len(seeds)
    part = data_order(seed, size, range(start, start + count))
    assert (part[0] == whole[start : start + count]).all()
    assert (part[1] == seeds[start : start + count]).all()


def test_each_epoch_and_each_seed_has_an_order_of_its_own():
    orders = [data_order(seed, 50, range(100))[0].reshape(2, 50) for seed in (0, 1)]
    assert len({tuple(order) for order in np.concatenate(orders)}) == 4


@given(st.integers(0, 99), st.integers(1, 70))
def test_a_rows_noise_does_not_depend_on_how_the_batch_is_cut(start, count):
    whole = Noise("key", rows=range(200), total=200)
    part = Noise("key", rows=range(start, start + count), total=200)
    for draw in (lambda n: n.normal(3), lambda n: n.uniform(2, 2), lambda n: n.stratified()):
        assert torch.equal(draw(part), draw(whole)[start : start + count])


def test_noise_is_new_on_every_draw_and_in_every_block():
    noise = Noise("key", rows=range(4000), total=4000)
    draws = torch.cat([noise.normal(), noise.normal()])
    assert len(draws.unique()) > 7990
    assert (draws.mean().item(), draws.std().item()) == pytest.approx((0, 1), abs=0.04)
    assert torch.equal((noise.stratified() * 40).long().bincount(), torch.full((40,), 100))


def test_with_one_checkpoint_kept_the_good_one_outlives_a_blow_up(tmp_path):
    settings = {"train.steps": 5, "checkpoint": {"every": 1, "keep": 1}}
    with pytest.raises(Diverged, match="step 0 is good"):  # the run ends inside the streak
        fit(Regression(), tmp_path, settings | {"optimizers.main.lr": 1e30})
    fit(Regression(), tmp_path, settings)
    assert [path.name for path in tmp_path.glob("*/step-*s")] == ["step-00000005.safetensors"]


@pytest.mark.slow
def test_a_timed_run_grows_when_the_machine_turns_out_faster(tmp_path, clock):
    def speed_up(_learner):
        clock.per_step = 0.0625

    with after_each_step(speed_up):
        fit(Regression(), tmp_path, {"train.steps": None, "train.minutes": 2})
    assert 112 < clock.now < 124
    assert rows_of(tmp_path)[-1]["step"] == impasto.Run(tmp_path).step > 1700


def test_an_error_in_a_loader_worker_leaves_no_process_behind(tmp_path):
    class Faulty(torch.utils.data.TensorDataset):
        def __getitem__(self, index):
            raise ValueError("a bad item")

    before = set(multiprocessing.active_children())
    with pytest.raises(ValueError, match="a bad item") as kept_alive:
        fit(Regression(), tmp_path, {"train.workers": 1}, data=Faulty(torch.zeros(4)))
    assert kept_alive.tb is not None
    assert set(multiprocessing.active_children()) <= before


def test_the_trainer_refuses_a_foreign_folder_a_new_seed_and_init(tmp_path):
    (tmp_path / "metrics.jsonl").write_text("somebody's numbers")
    fit(Regression(), tmp_path / "run")
    for out, settings, message in [
        (tmp_path, {}, "no checkpoint"),
        (tmp_path / "run", {"train.seed": 1}, "Keep that seed"),
        (tmp_path / "new", {"train.init": "run"}, "Load the weights"),
    ]:
        with pytest.raises(UserError, match=message):
            fit(Regression(), out, settings)
    assert (tmp_path / "metrics.jsonl").read_text() == "somebody's numbers"


@pytest.mark.parametrize(("minutes", "count"), [(0.2, 1), (0.5, 2), (2, 5)])
def test_a_brief_run_validates_less_often(tmp_path, clock, minutes, count):
    clock.per_step = 0.5
    timed = {"train.steps": None, "train.minutes": minutes, "validation.every": "auto"}
    fit(Regression(), tmp_path, timed | {"log.every": None}, validation=line_data())
    assert sum("validation/error" in row for row in rows_of(tmp_path)) == count
