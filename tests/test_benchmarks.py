"""The benchmarks' own measures, and their runner. Their figures are in docs/benchmarks.md."""

import importlib
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import time

import pytest
import torch
from support.pictures import write_shapes
from support.places import ROOT, SHARED

SCRIPTS = ROOT / "benchmarks"
scoring = runpy.run_path(str(SCRIPTS / "scoring.py"))
needs_unix = pytest.mark.skipif(sys.platform == "win32", reason="the runner needs process groups")

# Stand-ins for the parts, and for the one measurement that would import PyTorch.
TOY_PARTS = """
PARTS = {
    "first": Part("First", "toy.py {out}", (), 1, "How it is measured."),
    "second": Part("Second", "toy.py {out}", (), 1, "Likewise."),
    "extra": Part("Extra", "toy.py {out}", (), 1, "It takes long.", is_optional=True),
}
"""
TOY_SCRIPT = """
import os, sys, time
from pathlib import Path
from trials import timed

out = Path(sys.argv[1])
place = out.parents[1]

def work(run):
    run.mkdir()
    with (place / "started").open("a") as started:
        print(out.name, run.name, os.getpid(), file=started)
    while (place / f"hang-{out.name}-{run.name}").exists():
        time.sleep(0.05)
    began = time.process_time()
    while time.process_time() < began + 0.02:
        pass
    return os.environ["OMP_NUM_THREADS"]

for name in "ab":
    print(name, "had threads:", timed(out / name, [name], lambda: work(out / name)))
"""


@pytest.fixture
def script(monkeypatch):
    """Imports a module of benchmarks/, and forgets it afterwards, as its name is a common one."""
    monkeypatch.syspath_prepend(SCRIPTS)
    yield importlib.import_module
    for name in ("trials", "page", "parts", "stamps"):
        sys.modules.pop(name, None)


class Checkout:
    """A repository with the real runner, toy parts, and a page that has old figures."""

    def __init__(self, place):
        self.place, self.root = place, place / "checkout"
        for folder in ("benchmarks", "docs", "src"):
            (self.root / folder).mkdir(parents=True)
        scripts = self.root / "benchmarks"
        for name in ("run", "page", "parts", "pinned", "stamps", "trials"):
            shutil.copy(SCRIPTS / f"{name}.py", scripts)
        with (scripts / "parts.py").open("a") as parts:
            parts.write(TOY_PARTS)
        with (scripts / "trials.py").open("a") as trials:
            trials.write("_LEAST_SHARE_OF_A_CORE = 0  # other tests are running\n")
        (scripts / "toy.py").write_text(TOY_SCRIPT)
        (scripts / "running.py").write_text("def matmul_peak(): return 90e9")
        self.page = self.root / "docs" / "benchmarks.md"
        self.page.write_text(
            "Start\n<!-- benchmarks/run.py writes from here -->\nOld\n<!-- to here -->\nEnd\n"
        )
        self.git("init")
        self.first_commit = self.commit("src/product.py")

    def git(self, *words):
        person = "-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"
        return subprocess.check_output(["git", *person, *words], cwd=self.root, text=True).strip()

    def commit(self, name):
        (self.root / name).write_text(f"# {time.time()}")
        self.git("add", name)
        self.git("commit", "-m", name)
        return self.git("rev-parse", "--short", "HEAD")

    def command(self, *flags):
        runner = self.root / "benchmarks" / "run.py"
        return [sys.executable, runner, self.place, "--out", self.place / "out", *flags]

    def run(self, *flags):
        return subprocess.run(self.command(*flags), capture_output=True, text=True)

    def started(self):
        """Each start of a timed run: its part, its name and its process."""
        path = self.place / "started"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(process_id):
    state = subprocess.run(["ps", "-o", "stat=", "-p", process_id], capture_output=True).stdout
    return bool(state.strip()) and not state.startswith(b"Z")


@needs_unix
@pytest.mark.slow
def test_a_killed_run_repeats_only_what_was_cut_and_then_writes_the_page(tmp_path):
    checkout = Checkout(tmp_path)
    (hang := tmp_path / "hang-second-b").touch()
    with subprocess.Popen(checkout.command()) as runner:
        try:
            wait_until(lambda: len(checkout.started()) == 4)
            assert "Another call is running" in checkout.run().stderr
        finally:
            runner.kill()
    wait_until(lambda: not is_running(checkout.started()[-1][2]))
    assert "Old" in checkout.page.read_text()
    hang.unlink()
    checkout.commit("docs/other.md")
    assert checkout.run().returncode == 0
    assert [start[:2] for start in checkout.started()[3:]] == [["second", "b"]] * 2
    page = checkout.page.read_text()
    assert re.fullmatch(r"Start\n.*## First.*## Second.*## Extra.*\nEnd\n", page, re.S)
    assert "Old" not in page
    assert checkout.first_commit in page
    assert page.count("had threads: 1") == 4
    kept = json.loads((checkout.root / "benchmarks" / "results.json").read_text())
    assert kept["commit"] == checkout.first_commit
    assert len(kept["parts"]["second"]["trials"]) == 2


@needs_unix
@pytest.mark.slow
def test_results_of_other_code_or_another_machine_are_not_mixed(tmp_path):
    checkout = Checkout(tmp_path)
    assert checkout.run("--only", "first").returncode == 0
    assert "Old" in checkout.page.read_text()
    checkout.commit("src/product.py")
    assert f"--commit {checkout.first_commit}" in checkout.run().stderr
    assert checkout.run("--only", "extra", "--commit", checkout.first_commit).returncode == 0
    stamp = tmp_path / "out" / "stamp.json"
    stamp.write_text(json.dumps(json.loads(stamp.read_text()) | {"machine": "an abacus"}))
    assert "results from an abacus" in checkout.run("--commit", checkout.first_commit).stderr
    assert {start[0] for start in checkout.started()} == {"first", "extra"}


@needs_unix
@pytest.mark.slow
def test_a_rehearsal_never_reaches_the_page(tmp_path):
    checkout = Checkout(tmp_path)
    jobs = min(2, len(os.sched_getaffinity(0))) if sys.platform == "linux" else 1
    assert checkout.run("--rehearse", "--jobs", str(jobs)).returncode == 0
    assert "rehearsal" in (tmp_path / "out" / "results.md").read_text()
    assert "times the full length" in checkout.run().stderr
    assert "Old" in checkout.page.read_text()


def test_timed_work_counts_only_if_it_was_whole(script, tmp_path, monkeypatch):
    trials, run, calls = script("trials"), tmp_path / "run", []

    def work(is_cut=False):
        run.mkdir()  # which fails unless it starts from nothing
        calls.append(is_cut)
        if is_cut:
            raise KeyboardInterrupt
        return len(calls)

    with pytest.raises(KeyboardInterrupt):
        trials.timed(run, ["a minute"], lambda: work(is_cut=True))
    trials.remove_cut_trials(tmp_path)
    assert not run.exists()
    assert [trials.timed(run, ["a minute"], work) for _ in range(2)] == [2, 2]
    assert [trials.scored(run, lambda score=score: score) for score in (7, 8)] == [7, 7]
    assert trials.timed(run, ["an hour"], work) == 3
    assert trials.scored(run, lambda: 9) == 9

    monkeypatch.setattr(trials, "_processor_seconds", lambda: 0)
    monkeypatch.setattr(trials, "_LEAST_SHARE_OF_A_CORE", 0.8)
    for _ in range(2):
        with pytest.raises(SystemExit, match="does not count"):
            trials.timed(run, ["a day"], work)
    (tmp_path / "mine").mkdir()
    with pytest.raises(SystemExit, match="not made by a benchmark"):
        trials.timed(tmp_path / "mine", [], work)


def test_the_sections_that_the_docs_link_to_outlive_a_new_run(script, tmp_path):
    page = shutil.copy(ROOT / "docs" / "benchmarks.md", tmp_path / "benchmarks.md")
    stamp = {"commit": "abc", "machine": "a core", "peak": 9e10, "scale": 1}
    script("page").write_page(page, stamp, {}, tmp_path)
    headings = {
        h.lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", page.read_text(), re.M)
    }
    docs = "".join(path.read_text() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
    assert set(re.findall(r"benchmarks\.md#([\w-]+)", docs)) <= headings
    for part in script("parts").PARTS.values():
        assert (SCRIPTS / part.command.split()[0]).is_file()


def test_the_frechet_distance_has_its_closed_form():
    x = torch.randn(500, 6, generator=torch.Generator().manual_seed(0)).double()
    x = x - x.mean(0)
    expected = 6 * 0.5**2 + (3 - 1) ** 2 * x.var(0).sum().item()
    assert scoring["frechet_distance"](x, 3 * x + 0.5) == pytest.approx(expected)


def test_the_scorer_agrees_with_the_outside_judge(tmp_path, monkeypatch):
    if not (SHARED / "tools" / "judge.py").exists():
        pytest.skip("the outside judge is not beside this checkout")
    for split, count in (("train", 20), ("test", 30)):
        write_shapes(tmp_path / split, count, size=16)
    monkeypatch.setattr(scoring["Scorer"], "STEPS", 20)
    scorer = scoring["Scorer"](tmp_path)
    judge = runpy.run_path(str(SHARED / "tools" / "judge.py"))["Judge"](tmp_path, 16, steps=20)
    images = scorer.real + 0.2 * torch.rand(
        40, 1, 16, 16, generator=torch.Generator().manual_seed(0)
    )
    assert scorer(images, scorer.labels) == pytest.approx(judge.score(images, scorer.labels), 1e-3)
