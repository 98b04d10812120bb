"""The queue of the page's commands, and the words that its forms may give them."""

import html
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.runs import after_each_step, stopped_at
from support.tiny import TINY, train_tiny
from support.web import device_in_use, logged_in, server, until

import impasto
from impasto.runs import folder
from impasto.web.jobs import Queue, error_in

START = {"data": "0/shapes", "goal": "pictures", "minutes": "1", "name": "new"}
TWO_STAGES = TINY["diffusion"] | {"model.network.patch": 1, "autoencoder.model.network.width": 16}
TWO_STAGES |= {"autoencoder.train.steps": 6, "autoencoder.train.batch_size": 4}


@pytest.fixture
def client(studio):
    with server(studio) as address, logged_in(address) as found:
        yield found


def states():
    return [job.state for job in Queue().jobs()]


def test_jobs_take_turns_on_a_device_and_one_that_is_stopped_gives_way(studio):
    queue, run = Queue(), studio / "runs" / "first"
    (studio / "impasto.py").write_text("raise SystemExit('the wrong impasto')")
    with folder.locked(run), queue.locked():
        queue.add(["--version"], studio / "a", "cpu", [run])
        queue.add(["--version"], studio / "b", "cpu")
        queue.add(["no-such-command"], studio / "c", "cpu")
        queue.add(["--version"], studio / "d", "cuda:1")
        first, second, third, _ = queue.jobs()
        second.stop()
        until(lambda: states() == ["waiting", "stopped", "waiting", "done"])
    until(lambda: states() == ["done", "stopped", "failed", "done"])
    assert first.tail() == f"impasto {impasto.__version__}"
    assert first.last_alive() <= third.began()
    assert "no-such-command" in error_in(third.tail())


def test_of_many_requests_at_once_one_starts_a_run(studio, client):
    with device_in_use(studio / "runs" / "first"), ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: client.post("start", data=START), range(4)))
        assert sorted(answer.status_code for answer in answers) == [204, 400, 400, 400]
        assert states() == ["waiting"]
    assert "called first already" in client.post("start", data=START | {"name": "first"}).text


def test_nothing_typed_names_code_or_a_path_or_becomes_a_flag(studio, client):
    for field, texts in {
        "name": ["--trust-code", "../out", "a/b", ".hidden", "a.py:Net", "$(x)", ""],
        "minutes": ["nan", "-1", "1 --trust-code", "1e99", ""],
        "goal": ["mine.py:Recipe", "music", ""],
        "settings": [
            *("model.network.type=mine.py:Net", "data.type=mine", "data.size={type:a.py:B}"),
            *("train.init=/etc", "critic.backbone=someone/net", "critic=other", "--trust-code"),
            *("data.include=a.py:B", "data.size=!!python/name", "data.size"),
        ],
    }.items():
        for text in texts:
            assert client.post("start", data=START | {field: text}).status_code == 400, text
    assert states() == []

    odd = shutil.copytree(studio / "shapes", studio / "-x=$(y) 'z'")
    form = START | {"data": f"0/{odd.name}", "mirror": "on", "settings": "data.size=[8,8]"}
    with device_in_use(studio / "runs" / "first"):
        client.post("start", data=form)
        client.post("captions", data={"data": "0/shapes", "trigger": "--model mine; $(x)"})
    training, captioning = (job.arguments for job in Queue().jobs())
    settings = ["train.minutes=1", "data.flip=true", "data.size=[8,8]", "train.device=cpu"]
    assert training == ["train", "gan", str(odd), "--out", str(studio / "runs/new"), *settings]
    assert captioning[2:] == ["--trigger=--model mine; $(x)", "--device=cpu"]
    shown = html.unescape(client.post("command", data=form).text.split('"command">')[1])
    words = shlex.split(shown.partition("</pre>")[0])
    assert words == ["impasto", "train", "gan", f"./{odd.name}", "--out", "runs/new", *settings]


def test_a_few_captions_do_not_keep_new_pictures_from_training(studio, client):
    next((studio / "shapes").rglob("*.png")).with_suffix(".txt").write_text("a square")
    assert "condition=class" in client.post("command", data=START).text
    assert "Write them first" in client.post("command", data=START | {"goal": "words"}).text


def test_a_failure_has_its_remedy_as_a_button(studio, client, shapes, cli):
    run = studio / "runs" / "nan"
    with pytest.raises(impasto.Diverged):
        train_tiny("diffusion", shapes, run, {"optimizers.main.lr": 1e30, "train.max_skipped": 2})
    page = client.get("").text
    assert "was not finite" in page
    assert "Resume as advised" in page
    with device_in_use(studio / "runs" / "first"):
        client.post("act", data={"run": "runs/nan", "action": "mend"})
        assert "waiting now" in client.post("act", data={"run": "runs/nan", "action": "mend"}).text
    (job,) = Queue().jobs()
    assert job.arguments == ["resume", str(run), "optimizers.main.lr=2.5e+29", "train.device=cpu"]


def test_a_run_in_two_stages_is_one_card_that_can_be_resumed(studio, client, shapes):
    run, seen = studio / "runs" / "both", []

    def look(_):
        seen.append(client.get("").text)

    with stopped_at(1), after_each_step(look):
        impasto.train("diffusion", shapes, out=run, settings=TWO_STAGES)
    for page, state in ((seen[0], "starting"), (client.get("").text, "stopped")):
        assert page.count("<article") == 2
        assert f'state {state}"' in page
        assert "stage 1 of 2, the autoencoder" in page
    assert 'value="resume"' in client.get("").text
    for report in ((run / "report.html").read_text(), client.get("report?run=runs/both").text):
        assert ">stopped<" in report
        assert "1 of 2, the autoencoder" in report
