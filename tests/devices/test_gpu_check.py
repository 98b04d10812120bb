"""The report of `make gpu-check` tells what has passed from what has not run."""

import runpy
import sys
from pathlib import Path

import pytest
from support.places import ROOT

script = runpy.run_path(str(ROOT / "benchmarks" / "gpu_check.py"))


@pytest.mark.parametrize(
    ("code", "seconds", "verdict"),
    [
        ("print('== 3 passed, 1 skipped in 1s ==')", 60, "passed"),
        ("print('== 4 skipped in 1s ==')", 60, "skipped"),
        ("raise SystemExit(1)", 60, "FAILED"),
        ("import time; time.sleep(60)", 0.1, "OUT OF TIME"),
    ],
)
def test_the_verdict_of_a_part(code, seconds, verdict):
    part = script["Part"]("A part", seconds, ["-S", "-c", code])
    assert script["run"](part, "cpu", seconds).verdict == verdict


def test_a_failure_is_in_the_report_and_in_the_exit_status(tmp_path, monkeypatch):
    code = f"raise SystemExit({str(Path.home() / 'broken.py')!r})"
    parts = {"doctor": script["Part"]("A part", 60, ["-S", "-c", code])}
    monkeypatch.setitem(script["main"].__globals__, "parts_for", lambda device: parts)
    monkeypatch.setattr(sys, "argv", ["gpu_check", "doctor", "--out", str(tmp_path / "report.md")])
    with pytest.raises(SystemExit) as stop:
        script["main"]()
    report = (tmp_path / "report.md").read_text()
    assert stop.value.code
    assert "| doctor | FAILED |" in report
    assert str(Path("~", "broken.py")) in report


def test_the_usual_parts_end_within_nine_minutes():
    parts = script["parts_for"]("cuda")
    assert sum(part.seconds for name, part in parts.items() if name != "compile-all") < 9 * 60
