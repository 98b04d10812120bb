"""report.html, TensorBoard and Weights & Biases: what they hold, read back."""

import base64
import json
import re
from html.parser import HTMLParser
from unittest import mock

import pytest
from hypothesis import given, strategies as st
from support.pictures import write_noise
from support.runs import after_each_step, assert_same_bits, stopped_at
from support.tiny import train_tiny

import impasto
from impasto.reports import report
from impasto.reports.pages.charts import chart

MARKUP = "<img src=x onerror=alert(1)>&amp;"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data + "\n"


def test_the_report_stands_alone_and_shows_names_as_text(tmp_path):
    for name in (MARKUP, "plain"):
        write_noise(tmp_path / "data" / name / "a.png")
    (tmp_path / "data" / "plain" / f"{MARKUP}.png").touch()
    run = train_tiny("gan", tmp_path / "data", tmp_path / f"run {MARKUP}", {"preview.every": 4})
    page = Page(run.path / "report.html")
    for text in (f"run {MARKUP}", f"{MARKUP}, plain", f"{MARKUP}.png (the file is empty)"):
        assert text in page.text
    for text in (
        "finished",
        "8 of 8",
        "2 to train on",
        "batch_size: 8",
        *run.metrics()[-1].keys() - {"epoch"},
    ):
        assert text in page.text
    assert not {"script", "link"} & {tag for tag, _ in page.tags}
    sources = [
        value for _, own in page.tags for key, value in own.items() if key in ("src", "href")
    ]
    held = {base64.b64decode(source.removeprefix("data:image/png;base64,")) for source in sources}
    assert held == {path.read_bytes() for path in (run.path / "previews").iterdir()}


def test_the_report_is_current_while_a_run_trains_and_after_it_stops(shapes, tmp_path, monkeypatch):
    """As if each report were long due."""
    monkeypatch.setattr(
        report.ReportLogger, "_due", property(lambda _: 0, lambda *_: None), raising=False
    )
    seen = {}

    def look(learner):
        if (path := tmp_path / "report.html").exists():
            seen[learner.step] = Page(path).text

    with stopped_at(7), after_each_step(look):
        train_tiny("diffusion", shapes, tmp_path)
    assert "training\n" in seen[5]
    assert "4 of 8" in seen[5]
    assert "stopped\n" in Page(tmp_path / "report.html").text


@given(st.lists(st.floats(-1e30, 1e30, width=64, allow_subnormal=False), min_size=1, max_size=400))
def test_any_curve_is_drawn_inside_its_chart(values):
    drawn = chart("loss", {0: list(enumerate(values, 1))})
    for place in re.search(r'points="(.*?)"', drawn)[1].split():
        x, y = map(float, place.split(","))
        assert 0 <= x <= 340
        assert 0 <= y <= 170


def crashed_and_resumed(shapes, out, settings):
    """Steps 5 and 6 are logged, lost with their checkpoint, and trained again."""
    every = {f"{section}.every": 4 for section in ("checkpoint", "validation", "preview")}
    with stopped_at(6):
        train_tiny("vqvae", shapes, out, every | {"log.every": 1} | settings)
    max((out / "checkpoints").iterdir()).unlink()
    return impasto.resume(out).metrics()


def test_tensorboard_has_every_number_once(shapes, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    rows = crashed_and_resumed(shapes, tmp_path, {"log.tensorboard": True})
    events = EventAccumulator(
        str(tmp_path / "tensorboard"), {"images": 0, "histograms": 0}
    ).Reload()
    assert {"main/commitment_0", "main/grad_norm", "lr/main", "images_per_second"} < rows[-1].keys()
    for key in rows[-1].keys() - {"step"}:
        found = [number for event in events.Scalars(key) for number in (event.step, event.value)]
        assert found == pytest.approx([n for r in rows if key in r for n in (r["step"], r[key])])
    assert [event.step for event in events.Images("previews/reconstructions")] == [4, 8]
    counts = events.Histograms("validation/counts_0")[-1].histogram_value.bucket
    assert sum(count > 0 for count in counts) / 16 == rows[-1]["validation/usage_0"]


def wandb_history(path):
    """Its file is a LevelDB log: blocks of 32 KiB, with a header of 7 bytes before each piece."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, whole = path.read_bytes(), 7, b""
    while at + 7 <= len(content):
        if -at % 2**15 < 7:
            at += -at % 2**15
        length, kind = int.from_bytes(content[at + 4 : at + 6], "little"), content[at + 6]
        whole, at = whole + content[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            items, whole = Record.FromString(whole).history.item, b""
            if items:
                yield {".".join(i.nested_key) or i.key: json.loads(i.value_json) for i in items}


def test_wandb_has_every_number_once(shapes, tmp_path, monkeypatch):
    own = {"MODE": "offline", "ERROR_REPORTING": "false", "SILENT": "true"}
    for name in ("CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        own[name] = str(tmp_path / "home")
    for name, value in own.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    import wandb

    try:
        rows = crashed_and_resumed(shapes, tmp_path / "run", {"log.wandb": "tests"})
    finally:
        wandb.teardown()
    files = sorted((tmp_path / "run" / "wandb").glob("offline-run-*/*.wandb"))
    assert len({path.name for path in files}) == 1  # one run, which goes on
    history = [row for path in files for row in wandb_history(path)]
    assert [row["_step"] for row in history] == list(range(1, 9))
    for ours, theirs in zip(rows, history, strict=True):
        keys = ours.keys() - {"step", "images_per_second"}
        assert {key: theirs[key] for key in keys} == {key: ours[key] for key in keys}
    assert "image-file" in str(history[-1])
    assert "histogram" in str(history[-1])


def test_a_tracker_that_fails_stops_nothing(shapes, tmp_path, capsys):
    full = OSError("No space left")
    with (
        mock.patch("torch.utils.tensorboard.writer.SummaryWriter.add_scalar", side_effect=full),
        mock.patch("wandb.init", side_effect=ConnectionError("no network")),
        mock.patch.object(report, "write_report", side_effect=full),
    ):
        run = train_tiny(
            "gan", shapes, tmp_path / "run", {"log.tensorboard": True, "log.wandb": True}
        )
    told = capsys.readouterr().err
    for name in ("TensorBoard", "Weights & Biases", "The report"):
        assert told.count(f"{name} has failed") == 1
    assert_same_bits(run, train_tiny("gan", shapes, tmp_path / "plain"))


@pytest.mark.parametrize("package", ["tensorboard", "wandb"])
def test_a_missing_tracker_gives_its_install_hint_before_training(shapes, tmp_path, package):
    with mock.patch.dict("sys.modules", {package: None}), pytest.raises(impasto.UserError) as error:
        train_tiny("gan", shapes, tmp_path / "run", {f"log.{package}": True})
    assert f"impasto[{package}]" in str(error.value)
    assert not (tmp_path / "run").exists()
