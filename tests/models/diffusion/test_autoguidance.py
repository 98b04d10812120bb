"""The guide: a weaker denoiser that learns beside the model, and that sampling steers away from."""

import pytest
import torch
from support.runs import rows_of
from support.tiny import train_tiny

import impasto
from impasto.core.condition import Condition
from impasto.engine.checkpoints import Checkpoints


@pytest.fixture(scope="module")
def guided(shapes, tmp_path_factory):
    settings = {"train.steps": 30, "log.every": 10}
    return train_tiny("diffusion+guided", shapes, tmp_path_factory.mktemp("guided"), settings)


def test_the_guide_learns_and_the_prediction_leads_away_from_it(guided):
    first, *_, last = rows_of(guided)
    assert last["main/guide"] < first["main/guide"]
    model = impasto.load(guided)
    given = torch.randn(2, 3, 8, 8), torch.tensor([200.0, 700]), Condition(torch.randn(2, 64))
    own, weak = model.network(*given), model.guide(*given)
    assert not torch.allclose(own, weak)
    torch.testing.assert_close(model.predict(*given), 2 * own - weak)


def test_a_fine_tune_may_drop_the_guide(guided, shapes, tmp_path):
    settings = {"train.init": guided.path, "model.guide": None, "train.steps": 1}
    assert impasto.load(train_tiny("diffusion", shapes, tmp_path, settings)).guide is None


def test_a_student_learns_from_the_guide_and_holds_none(guided, shapes, tmp_path, capsys):
    run = train_tiny("distill", shapes, tmp_path, {"teacher": str(guided), "train.steps": 1})
    assert "other settings" not in capsys.readouterr().err
    assert impasto.load(run).guide is None
    state = Checkpoints(run.path).load(1)[0]["recipe"]
    assert torch.equal(state["teacher.guide.stem.weight"], impasto.load(guided).guide.stem.weight)
