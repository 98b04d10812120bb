"""How a command ends, and what it prints, when its streams, its memory or its user let it down."""

import errno
import io
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib import import_module
from unittest import mock

import pytest
import torch
from support.pictures import write_noise
from support.runs import stopped_at
from support.tiny import TINY, words
from support.toys import Regression, fit

import impasto
from impasto.core.notices import notice, printable, quoted
from impasto.training.execution import require_devices

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full and /proc")
IMPASTO = [sys.executable, "-m", "impasto"]


@pytest.mark.parametrize("name", ["赤い\u3000花", "می\u200cشد", "👩\u200d🎨", "a\u00a0b"])
def test_names_are_shown_as_they_are(name):
    assert printable(name) == name


def test_names_cannot_drive_the_terminal():
    assert printable("\x1b[2J\r\x9b\u202e\u2066\udcff") == r"\x1b[2J\r\x9b\u202e\u2066\udcff"


def test_printed_paths_can_be_pasted(monkeypatch):
    paths = ["runs/a", "my run", "it's $HOME", "赤い\u3000花"]
    assert shlex.split(" ".join(map(quoted, [*paths, "-x"]))) == [*paths, "./-x"]
    monkeypatch.setattr("impasto.core.notices.sys", mock.Mock(platform="win32"))
    assert (quoted(r"C:\runs\a"), quoted(r"C:\my run")) == (r"C:\runs\a", r'"C:\my run"')


def test_the_command_that_extends_a_run_can_be_pasted(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        fit(Regression(), "-my run")
    assert "impasto resume './-my run' train.steps=12" in capsys.readouterr().err


def test_printing_never_fails_on_the_encoding(cli, tmp_path):
    for name in ("犬", "猫"):
        write_noise(tmp_path / name / "0.png")
    out, err = (io.TextIOWrapper(io.BytesIO(), "cp1252") for _ in range(2))
    with mock.patch.multiple(sys, stdout=out, stderr=err):
        assert cli("check", tmp_path).status == 0
        notice("é 犬")
    assert rb"\u72ac" in out.buffer.getvalue()
    assert b"\xe9 \\u72ac" in err.buffer.getvalue()


def test_a_run_needs_no_streams_at_all(tmp_path):
    with mock.patch.multiple(sys, stdout=None, stderr=None), stopped_at(3):
        fit(Regression(), tmp_path)
    assert impasto.Run(tmp_path).step == 3


@on_linux
@pytest.mark.slow(but=["--version*"])
@pytest.mark.parametrize(
    ("line", "status"), [("--version >/dev/full", 1), ("--no 2>/dev/full", 2), ("--no 2>&-", 2)]
)
def test_the_status_survives_a_broken_stream(line, status):
    done = subprocess.run(f"{shlex.join(IMPASTO)} {line}", shell=True, capture_output=True)
    assert (done.returncode, done.stdout) == (status, b"")
    assert b"Traceback" not in done.stderr
    assert (b"No space left" in done.stderr) == (status == 1)


def hear_signals():
    """Undo what a child inherits when the tests run under nohup or in the background."""
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)


@contextmanager
def started(*arguments):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "start_new_session": True}
    with subprocess.Popen([*IMPASTO, *arguments], preexec_fn=hear_signals, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.02)


def proc(pid, name):
    with open(f"/proc/{pid}/{name}") as file:
        return file.read()


@on_linux
@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_ctrl_c_during_the_imports_is_quiet(shapes, tmp_path, devices):
    with started("train", "vqvae", shapes, "--out", tmp_path, f"--devices={devices}") as process:

        def is_importing():
            children = proc(process.pid, f"task/{process.pid}/children").split()
            last = process.pid if devices == 1 else len(children) > devices and children[-1]
            return last and "libtorch" in proc(last, "maps")

        wait_until(is_importing, process)
        os.killpg(process.pid, signal.SIGINT)
        assert (process.communicate(timeout=100)[0], process.returncode) == (b"", 130)


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize(("name", "send"), [("SIGINT", "killpg"), ("SIGHUP", "kill")])
def test_several_processes_outlive_their_pipe_and_save(shapes, tmp_path, name, send):
    run, number = impasto.Run(tmp_path), signal.Signals[name]
    settings = words(TINY["vqvae"] | {"train.steps": 25_000, "checkpoint.every": None})
    with started("train", "vqvae", shapes, "--out", tmp_path, "--devices=2", *settings) as process:
        process.stdout.close()
        wait_until(lambda: len(run.metrics()) > 1, process)
        getattr(os, send)(process.pid, number)
        assert process.wait(100) == 128 + number
    assert run.step >= run.metrics()[-1]["step"] >= 4


@pytest.mark.parametrize(
    "fail",
    [
        lambda *_, **__: torch.empty(2**60, dtype=torch.uint8),
        lambda *_, **__: torch.empty(2**60, 2**60),
        lambda *_, **__: bytearray(2**60),
        mock.Mock(side_effect=torch.OutOfMemoryError),
        mock.Mock(side_effect=OSError(errno.ENOMEM, "")),
        mock.Mock(side_effect=RuntimeError("could not create a primitive")),
    ],
)
def test_running_out_of_memory_gets_a_message(cli, fail):
    with mock.patch.object(import_module("impasto.cli.app"), "app", fail):
        outcome = cli("sample")
    assert outcome.status == 1
    assert outcome.err.startswith("Error: There is not enough memory.")


def test_a_bug_keeps_its_traceback(cli):
    with (
        mock.patch.object(import_module("impasto.cli.app"), "app", side_effect=KeyError),
        pytest.raises(KeyError),
    ):
        cli("sample")


@pytest.mark.parametrize(
    ("key", "limit"),
    {
        "steps": 10**9,
        "epochs": 10**8,
        "minutes": 10**6,
        "batch_size": 10**6,
        "workers": 256,
    }.items(),
)
def test_a_count_beyond_real_use_is_refused_with_its_limit(tmp_path, key, limit):
    with pytest.raises(impasto.UserError, match=rf"train\.{key}=.* or equal to {limit}\b"):
        fit(Regression(), tmp_path, {"train.steps": None, f"train.{key}": limit + 1})


def test_too_many_devices_are_refused():
    with pytest.raises(impasto.UserError, match="limit on one machine is 64"):
        require_devices(10**9)
