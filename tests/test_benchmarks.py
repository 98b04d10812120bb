"""The benchmarks' own measures. Their figures are in docs/benchmarks.md, not here."""

import runpy

import pytest
import torch
from support.pictures import write_shapes
from support.places import ROOT, SHARED

scoring = runpy.run_path(str(ROOT / "benchmarks" / "scoring.py"))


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
