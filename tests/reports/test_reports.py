"""A report says why its run has died, and tells nobody where anything is."""

import html
import shutil
from pathlib import Path
from unittest import mock

import pytest
from support.runs import after_each_step
from support.tiny import train_tiny

import impasto
from impasto.reports.overviews import overview
from impasto.reports.pages.paths import PathHider
from impasto.training.sweeps import name_of

ODD = "/mnt/lab, second floor/Mary Jane van der Berg"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("teacher: /home/ann/runs/a/model", "teacher: …/model"),
        ("train.init=/Users/Ann Lee/My Runs/a. Then", "train.init=…/a. Then"),
        ("type: '/home/ann/nets.py:Net'", "type: '…/nets.py:Net'"),
        ('["/home/ann/a", "/data/ann/b/"]', '["…/a", "…/b/"]'),
        (r"Cannot read C:\Users\Ann Lee\scans\1.png: gone", "Cannot read …/1.png: gone"),
        (r'["C:\\Users\\ann\\scans"]', '["…/scans"]'),
        (r"from \\server\ann\scans", "from …/scans"),
        ("from file:///home/ann/scans", "from …/scans"),
        ("base: ../../ann/base, ~ann/x/y", "base: …/base, …/y"),
        ("from /home/ann, /Users/bob.", "from ~, ~."),
        (
            f"{ODD}/other/1.png is gone. Use best/ or model/.",
            "…/1.png is gone. Use best/ or model/.",
        ),
        ("/srv/ann/run/metrics.jsonl, /srv/ann/run2", "RUN/metrics.jsonl, …/run2"),
        (name_of({"base": f"{ODD}/sd"})[:-9], "base=…_sd"),
    ],
)
def test_a_path_keeps_only_its_last_name(text, shown):
    assert PathHider([f"{ODD}/photos"], Path("/srv/ann/run"))(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "encoder: facebook/dinov2-small, hf:OWNER/NAME, ./mine/net.py:Net",
        "See https://pytorch.org/get-started/locally/ and RUN/best.",
        "3/4 and 6/8, 12 examples/s, black / white, <b>a</b>, 赤/青",
    ],
)
def test_other_text_stays_as_it_is(text):
    assert PathHider()(text) == text


def test_no_page_has_a_folder_of_the_user(shapes, trained, tmp_path):
    home = tmp_path / "Ann Lee, private"
    start = shutil.copytree(trained["diffusion"], home / "models" / "start")
    for name in ("one", "two"):
        data = shutil.copytree(shapes, home / name / "shapes")
        settings = {"train.init": str(start), "train.steps": 2}
        run = train_tiny("diffusion", data, home / "runs" / name, settings)
    (shutil.copytree(run, home / "runs" / "bad") / "data.json").write_text("{")
    error = FileNotFoundError(2, "No such file", str(data / "red" / "0.png"))
    with pytest.raises(FileNotFoundError), after_each_step(mock.Mock(side_effect=error)):
        impasto.resume(run, settings={"train.steps": 4})

    report, table = (run.path / "report.html").read_text(), impasto.compare(home / "runs").html()
    for page in (
        report,
        table,
        run._repr_html_(),
        impasto.Run(home / "runs" / "bad")._repr_html_(),
    ):
        assert not [word for word in ("Ann", "private", tmp_path.name) if word in page]
    for text in ("init: '…/start'", "…/shapes", "No such file: '…/0.png'", "finished-2/"):
        assert text in html.unescape(report)
    assert ">…/shapes (2)<" in html.unescape(table)


def test_a_run_that_dies_of_nan_has_the_reason_and_the_remedy_until_it_goes_on(shapes, tmp_path):
    run = tmp_path / "run"
    with pytest.raises(impasto.Diverged) as death:
        train_tiny("diffusion", shapes, run, {"optimizers.main.lr": 1e30, "train.max_skipped": 2})
    assert impasto.info(run)["failure"] == str(death.value)
    assert overview(run, "run").state == "failed"
    for page in ((run / "report.html").read_text(), impasto.Run(run)._repr_html_()):
        for text in (">failed<", "was not finite", "impasto resume RUN optimizers.main.lr=2.5e+29"):
            assert text in page
    impasto.resume(run, settings={"optimizers.main.lr": 1e-3})
    assert (impasto.info(run)["failure"], overview(run, "run").state) == (None, "finished")
    assert "not finite" not in (run / "report.html").read_text()


def test_a_finished_run_renews_a_report_that_is_out_of_date_and_no_other(trained, tmp_path):
    page = shutil.copytree(trained["diffusion"], tmp_path / "run") / "report.html"
    page.write_text("from /home/ann/photos")
    impasto.resume(page.parent)
    assert ">finished<" in page.read_text()
    page.write_text(dated := page.read_text().replace("Written 2", "Written 1"))
    renamed = page.parent.rename(tmp_path / "renamed")
    impasto.resume(renamed)
    assert (renamed / "report.html").read_text() == dated
