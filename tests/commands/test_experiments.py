"""`sweep` and `compare`."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
import torch
from support.runs import assert_same_bits, snapshot, stopped_at
from support.tiny import TINY

import impasto
from impasto.engine.failure_file import record_failure
from impasto.planning.changes import Change
from impasto.planning.stages import Stages
from impasto.planning.yaml_settings import parse_choices
from impasto.runs.record import add_changes
from impasto.training.sweeps import name_of

SHARED = {k: v for k, v in TINY["diffusion"].items() if k != "optimizers.main.lr"} | {
    "train.steps": 4,
    "data.holdout": 0.5,
}
VARY = {"optimizers.main.lr": [0.01, 0.001], "train.seed": [0, 1]}


def sweep(shapes, out, **options):
    return impasto.sweep(
        "diffusion", shapes, out=out, **{"vary": VARY, "settings": SHARED} | options
    )


@pytest.fixture(scope="module")
def runs(shapes, tmp_path_factory):
    root = tmp_path_factory.mktemp("sweep")
    with stopped_at(2):
        sweep(shapes, root)
    assert "not finished" in impasto.compare(root)["warnings"][0]
    return sweep(shapes, root)


def test_a_stopped_sweep_resumes_and_each_run_is_that_of_train(runs, shapes, tmp_path):
    assert len(runs) == 4
    assert runs[0].path.name == "optimizers.main.lr=0.01,train.seed=0"
    settings = SHARED | {"optimizers.main.lr": 0.01}
    assert_same_bits(runs[0], impasto.train("diffusion", shapes, out=tmp_path, settings=settings))


@pytest.mark.slow
def test_two_devices_give_the_same_runs(runs, shapes, tmp_path):
    for one, other in zip(runs, sweep(shapes, tmp_path, devices=2), strict=True):
        assert_same_bits(one, other)
    assert len(list((tmp_path / "logs").iterdir())) == 4


def test_compare_gives_the_mean_and_spread_over_seeds_in_every_form(runs, cli):
    root = runs[0].path.parent
    found = json.loads(cli("compare", root, "--json").out)
    assert (found["settings"], found["warnings"]) == (["optimizers.main.lr"], [])
    assert [row["settings"]["optimizers.main.lr"] for row in found["rows"]] == [0.001, 0.01]
    losses = [run.metrics()[-1]["validation/loss"] for run in runs[::2]]
    wanted = {"mean": np.mean(losses), "std": np.std(losses, ddof=1), "n": 2}
    assert found["rows"][1]["scores"]["validation/loss"] == pytest.approx(wanted)
    assert found["rows"][1]["seeds"] == [0, 1]
    _, row = csv.DictReader(io.StringIO(cli("compare", root, "--csv").out))
    assert float(row["validation/loss std"]) == pytest.approx(wanted["std"])
    assert f"{wanted['mean']:.4g} ±" in cli("compare", root).out.splitlines()[2]


def test_scores_of_eval_are_compared_with_their_options_and_only_when_alike(runs, shapes, tmp_path):
    root = shutil.copytree(runs[0].path.parent, tmp_path / "sweep")

    def score(run, **options):
        own = {"metrics": "kernel_distance", "backbone": torch.nn.Flatten(), "n": 4} | options
        return impasto.evaluate(root / run.path.name, shapes, **own)

    plain, few = score(runs[0]), score(runs[0], steps=1)
    assert plain["metrics"] != few["metrics"]
    assert few["options"] == few["methods"]["kernel_distance"]["options"] == {"steps": 1}
    assert {"kernel_distance", "kernel_distance (steps=1)"} < set(impasto.compare(root)["scores"])
    score(runs[1], n=6)
    columns = [name for name in impasto.compare(root)["scores"] if "samples=" in name]
    assert [name.partition(",")[0] for name in sorted(columns)] == [
        "kernel_distance (samples=4",
        "kernel_distance (samples=6",
    ]
    with pytest.raises(impasto.UserError, match="does not take --truncation"):
        score(runs[0], truncation=1)


def test_text_stays_text_and_a_damaged_run_is_named(runs, tmp_path, cli):
    texts = ["=1+1", '@a,"b"\n\x1b[2J', -3]
    for number, text in enumerate(texts):
        run = shutil.copytree(runs[0], tmp_path / str(number))
        with (run / "config.yaml").open("a") as file:
            file.write(f"note: {json.dumps(text)}\n")
    (shutil.copytree(runs[0], tmp_path / "bad") / "data.json").write_text("{")
    outcome = cli("compare", tmp_path, "--csv")
    cells = [row["note"] for row in csv.DictReader(io.StringIO(outcome.out))]
    assert cells == ["-3", "'=1+1", '\'@a,"b"\n\\x1b[2J']
    assert "bad is left out" in outcome.err
    assert [row["settings"]["note"] for row in impasto.compare(tmp_path)["rows"]] == [
        -3,
        *texts[:2],
    ]
    assert len(cli("compare", tmp_path).out.splitlines()) == 4


def cut_the_log(run):
    log = run / "metrics.jsonl"
    log.write_bytes(log.read_bytes()[:-20])


def leave_only_a_first_stage(run):
    shutil.copytree(run.rename(run.with_name(".first")), run / "autoencoder")
    facts = {"overrides": {}, "roots": (), "share": 0.3, "steps": 4, "side": 8}
    Stages(recipe="diffusion", first="autoencoder", **facts).write(run)


def lengthen_the_config(run):
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("\n  steps: 4\n", "\n  steps: 9\n"))


@pytest.mark.parametrize(
    ("spoil", "state"),
    [
        (cut_the_log, "damaged"),
        (lambda run: (run / "metrics.jsonl").unlink(), "damaged"),
        (lambda run: (run / "data.json").unlink(), "damaged"),
        (lambda run: (run / "config.yaml").unlink(), "damaged"),
        (lambda run: shutil.rmtree(run / "checkpoints"), "damaged"),
        (lambda run: max((run / "checkpoints").iterdir()).write_bytes(b"cut"), "damaged"),
        (lambda run: max((run / "checkpoints").iterdir()).unlink(), "unfinished"),
        (lengthen_the_config, "unfinished"),
        (lambda run: record_failure(run, ValueError("a bad item")), "failed"),
        (shutil.rmtree, "missing"),
        (leave_only_a_first_stage, "between stages"),
    ],
)
def test_a_run_that_is_not_whole_is_named_and_in_no_mean(runs, tmp_path, spoil, state):
    root, spoiled = shutil.copytree(runs[0].path.parent, tmp_path / "sweep"), runs[2].path.name
    spoil(root / spoiled)
    found = impasto.compare(root)
    assert found["left_out"] == {spoiled: state}
    assert [spoiled in text for text in found["warnings"]] == [True]
    alone = {"mean": runs[0].metrics()[-1]["validation/loss"], "std": None, "n": 1}
    assert sum(row["finished"] for row in found["rows"]) == 3
    assert found["rows"][1]["scores"]["validation/loss"] == alone


def test_a_gap_in_a_sweep_of_the_first_format_is_named(runs, tmp_path):
    root = shutil.copytree(runs[0].path.parent, tmp_path / "sweep")
    (root / "sweep.json").write_text(json.dumps({"format_version": 1, "varied": list(VARY)}))
    shutil.rmtree(root / runs[3].path.name)
    assert impasto.compare(root)["left_out"] == {runs[3].path.name: "missing"}


def test_a_repeated_seed_counts_once_and_a_change_in_mid_run_makes_a_row(runs, tmp_path):
    for name, run in {"a": runs[0], "copy": runs[0], "b": runs[2]}.items():
        shutil.copytree(run, tmp_path / name)
    (tmp_path / "latest").symlink_to(tmp_path / "b")
    (row,) = impasto.compare(tmp_path)["rows"]
    assert row["runs"] == ["a", "b", "copy"]
    assert row["scores"] == impasto.compare(runs[0].path.parent)["rows"][1]["scores"]
    add_changes(tmp_path / "copy", [Change("optimizers.main.lr", 0.5, 0.01)])
    assert {tuple(r["runs"]) for r in impasto.compare(tmp_path)["rows"]} == {("a", "b"), ("copy",)}


@pytest.mark.parametrize("seeds", [[0, 1], [2, 0]])
def test_a_finished_sweep_refuses_another_batch_and_stays_as_it_is(runs, shapes, tmp_path, seeds):
    root = shutil.copytree(runs[0].path.parent, tmp_path / "sweep")
    before, other = snapshot(root), SHARED | {"train.batch_size": 2}
    with pytest.raises(impasto.UserError, match=r"is finished(.|\n)*train\.batch_size: 8 -> 2"):
        sweep(shapes, root, vary=VARY | {"train.seed": seeds}, settings=other)
    assert snapshot(root) == before


def test_a_setting_that_came_with_new_values_gets_a_column(runs, shapes, tmp_path):
    root = shutil.copytree(runs[0].path.parent, tmp_path / "sweep")
    vary = {"optimizers.main.lr": [0.002], "train.seed": [0]}
    sweep(shapes, root, vary=vary, settings=SHARED | {"train.batch_size": 2})
    assert impasto.compare(root)["settings"] == ["optimizers.main.lr", "train.batch_size"]


def test_a_run_that_fails_holds_up_no_other(shapes, tmp_path):
    with pytest.raises(impasto.UserError, match=r"1 of 2 runs have failed:\n  condition=text"):
        sweep(shapes, tmp_path, vary={"condition": ["text", "none"]})
    assert impasto.Run(tmp_path / "condition=none").step == 4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Nothing varies"),
        (["--vary", "train.seed=0,0"], "twice"),
        (["--vary", "train.seed=0,"], "KEY=A,B"),
        (["--vary", "train.sed=0,1"], "Did you mean train.seed"),
        (["--vary", "train.steps=1,-1"], "in the run train.steps=-1"),
        (["--vary", "train.seed=0,1", "train.seed=2"], "both varied and set"),
    ],
)
def test_a_wrong_sweep_is_refused_before_anything_trains(cli, shapes, tmp_path, words, message):
    outcome = cli("sweep", "diffusion", shapes, "--out", tmp_path / "out", *words)
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert not (tmp_path / "out").exists()


def test_a_folder_of_something_else_is_left_alone(shapes, trained, tmp_path):
    shutil.copytree(trained["diffusion"], tmp_path, dirs_exist_ok=True)
    with pytest.raises(impasto.UserError, match="no sweep"):
        sweep(shapes, tmp_path)


def test_any_values_get_folders_of_their_own():
    found = parse_choices(["data.size=[8,8],[8,16]", "base=a/b,A/b,../x", "lr=1e-3, 2"])
    assert (found["data.size"], found["lr"]) == ([[8, 8], [8, 16]], [0.001, 2])
    names = [name_of({"base": value}) for value in (*found["base"], "a_b", "x" * 300, "x" * 301)]
    assert len({name.lower() for name in names}) == 6
    assert all("/" not in name and len(name) < 140 for name in names)


def test_a_table_of_unlike_runs_stays_narrow_and_says_what_it_leaves_out(trained, tmp_path, cli):
    for name in ("diffusion", "gan"):
        shutil.copytree(trained[name], tmp_path / name)
    heading, *_, footnote = cli("compare", tmp_path).out.splitlines()
    assert heading.split()[:2] == ["recipe", "seeds"]
    assert "differ too" in footnote
    assert len(impasto.compare(tmp_path)["settings"]) > 6
