"""Several machines: a torchrun agent stands for each, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

import pytest
from support.places import ROOT
from support.runs import after_each_step, assert_nearly_the_same, rows_of
from support.tiny import TINY, train_tiny, words
from support.toys import Regression, fit, line_data

import impasto
from impasto.core.errors import LostContact
from impasto.engine.callbacks import Evaluation
from impasto.engine.distributed.launcher import launch
from impasto.training import execution as training

FAMILIES = {"gan": {"model.network.norm": "batch"}, "diffusion": {}, "vqvae": {}}
OFTEN = {"checkpoint.every": 2}
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def started(stack, command, log, **environment):
    """In a process group of its own, which ends with the test."""
    output = stack.enter_context(log.open("a"))
    process = subprocess.Popen(
        list(map(str, command)),
        stdout=output,
        stderr=output,
        env=os.environ | LOOPBACK | environment,
        start_new_session=True,
    )

    def end():
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        process.wait(60)

    stack.callback(end)
    return process


def die_once(marker):
    def at_step_five(learner):
        if learner.step == 5 and learner.world.rank == 1 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    return after_each_step(at_step_five)


@pytest.mark.slow
def test_two_machines_agree_with_one_and_a_killed_worker_comes_back(shapes, tmp_path):
    agent = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--max-restarts=3"]
    agent += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}"]
    agent += ["--local-addr=127.0.0.1", __file__, shapes, tmp_path]
    log, path = tmp_path / "log", os.pathsep.join(sys.path)
    with ExitStack() as stack:
        agents = [
            started(stack, agent, log, IMPASTO_CACHE=str(tmp_path / name), PYTHONPATH=path)
            for name in "ab"
        ]
        assert [process.wait(280) for process in agents] == [0, 0], log.read_text()
    assert log.read_text().count("Resuming from step 4") == 1
    for name, settings in FAMILIES.items():
        one = train_tiny(name, shapes, tmp_path / f"one-{name}", settings | OFTEN)
        assert_nearly_the_same(one, tmp_path / name)
        assert rows_of(tmp_path / name) == [pytest.approx(r, 1e-3, 1e-5) for r in rows_of(one)]


def _execute_and_die_once(job, execute=training.execute):
    with die_once(job.out.with_name("died")):
        execute(job)


@pytest.mark.slow
def test_with_devices_too_a_killed_process_comes_back(cli, shapes, trained, tmp_path):
    command = "train", "gan", shapes, "--out", tmp_path / "run", *words(TINY["gan"] | OFTEN)
    with mock.patch.object(training, "execute", _execute_and_die_once):
        outcome = cli(*command, "--devices", 2)
    assert outcome.status == 0
    assert "All start again, from step 4" in outcome.err
    assert_nearly_the_same(tmp_path / "run", trained["gan"])


class Unreadable(list):
    def __getitem__(self, index):
        if os.environ["RANK"] == "1" and self.is_broken:
            raise OSError("no such file")
        return super().__getitem__(index)


def _slow_failing_and_silent(out):
    rank = int(os.environ["RANK"])
    slow = Evaluation(6, lambda step: time.sleep(5) or {"score": 1.0}, None)
    settings = {"train.steps": 6, "train.device": "cpu"}
    impasto.Trainer(Regression(), line_data(), settings, out=out / "slow", evaluation=slow).fit()

    data = Unreadable(line_data())
    data.is_broken = False
    with (
        after_each_step(lambda learner: setattr(data, "is_broken", learner.step >= 3)),
        pytest.raises(OSError if rank else LostContact, match="no such file"),
    ):
        fit(Regression(), out / "failing", data=data)

    with after_each_step(lambda learner: rank and time.sleep(5)):
        fit(Regression(), out / "silent")


@pytest.mark.slow
def test_nothing_hangs_when_a_process_is_slow_fails_or_falls_silent(tmp_path, monkeypatch):
    monkeypatch.setenv("IMPASTO_TIMEOUT", "4")
    with pytest.raises(LostContact, match="has not answered for 4 s"):
        launch(_slow_failing_and_silent, tmp_path, 2)
    assert rows_of(tmp_path / "slow")[-1]["evaluation/score"] == 1
    assert impasto.Run(tmp_path / "failing").step == 3
    assert (tmp_path / "silent" / "checkpoints").exists()


SLURM = {
    "srun": 'shift; echo $$ > "$JOB/step"; exec "$1" --local-addr=127.0.0.1 "${@:2}"',
    "scancel": 'kill -TERM "$(cat "$JOB/step")"',
    "scontrol": 'if [ "$1" = show ]; then echo 127.0.0.1; else echo "$@" > "$JOB/asked"; fi',
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "number", [signal.SIGTERM, signal.SIGUSR1], ids=["pre-empted", "timed out"]
)
def test_the_slurm_script_saves_and_resumes(shapes, tmp_path, number):
    """Slurm's three commands are stand-ins."""
    for name, text in SLURM.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{text}\n")
        (tmp_path / name).chmod(0o755)
    path = os.pathsep.join(map(str, [tmp_path, Path(sys.executable).parent, os.environ["PATH"]]))
    job = {"PATH": path, "JOB": str(tmp_path), "MASTER_PORT": str(free_port())}
    job |= {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "1", "SLURM_GPUS_ON_NODE": "2"}
    run, log = impasto.Run(tmp_path / "run"), tmp_path / "log"
    script = ["bash", ROOT / "examples" / "slurm.sbatch", "vqvae", shapes, "--out", run]
    script += words(TINY["vqvae"] | {"train.steps": 300, "checkpoint.every": None})
    with ExitStack() as stack:
        process = started(stack, script, log, **job)
        while not run.metrics() and process.poll() is None:
            time.sleep(0.02)
        (os.killpg if number == signal.SIGTERM else os.kill)(process.pid, number)
        assert process.wait(100) != 0
        assert 0 < run.step < 300, log.read_text()
        assert (tmp_path / "asked").exists() == (number == signal.SIGUSR1)
        assert started(stack, script, log, **job).wait(200) == 0, log.read_text()
    assert [row["step"] for row in run.metrics()] == list(range(2, 301, 2))


if __name__ == "__main__":  # one worker of the first test
    data, out = map(Path, sys.argv[1:])
    with die_once(out / "died"):
        for name, settings in FAMILIES.items():
            train_tiny(name, data, out / name, settings | OFTEN)
