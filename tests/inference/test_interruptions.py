"""An interrupted command goes on, to the files of a straight run; and never replaces an input."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import pytest
import torch
from PIL import Image
from support.pictures import write_noise
from support.tiny import train_tiny

import impasto
from impasto import ImpastoError, UserError
from impasto.storage import atomic


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def results_in(folder):
    return {
        name: (folder / name).stat().st_ino for name in contents(folder) if not name.startswith(".")
    }


@contextmanager
def before_each_file(action):
    """Call `action` with each visible file that is about to get its name."""
    replace = atomic._replace

    def watched(new, path):
        if not path.parent.name.startswith("."):
            action(path)
        replace(new, path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(atomic, "_replace", watched)
        yield


def interrupt(call, *, after, error=KeyboardInterrupt):
    written = []

    def count(path):
        if len(written) == after:
            raise error
        written.append(path)

    with before_each_file(count), pytest.raises((KeyboardInterrupt, ImpastoError)):
        call()


@pytest.fixture
def gan(trained, monkeypatch):
    model = impasto.load(trained["gan"])
    monkeypatch.setattr(model, "at_once", lambda pixels: 3)
    return model


@pytest.fixture(scope="module")
def coder(shapes, tmp_path_factory):
    run = tmp_path_factory.mktemp("coder")
    return impasto.load(train_tiny("vqvae", shapes, run, {"train.steps": 1}))


@pytest.fixture
def photos(tmp_path):
    for number in range(5):
        write_noise(tmp_path / "photos" / f"{number}.jpg", (8, 8 + number // 4))
    return tmp_path / "photos"


def check_that_it_goes_on(call, tmp_path, *, after, again=(), **how):
    straight, out = tmp_path / "straight", tmp_path / "out"
    expected = [path.relative_to(straight) for path in call(out=straight)]
    interrupt(lambda: call(out=out), after=after, **how)
    done = results_in(out)
    assert len(done) == after
    assert not any(str(tmp_path).encode() in content for content in contents(out).values())
    assert [path.relative_to(out) for path in call(out=out, **dict(again))] == expected
    assert contents(out) == contents(straight)
    assert done.items() <= results_in(out).items()
    assert not list(out.glob(".*"))


@pytest.mark.slow(but=["4-False-flat", "0-False-folders", "7-True-table"])
@pytest.mark.parametrize("layout", ["flat", "folders", "table"])
@pytest.mark.parametrize(("after", "overwrite"), [(0, False), (4, False), (7, True)])
def test_sample_goes_on(gan, tmp_path, capsys, layout, after, overwrite):
    def call(**options):
        return impasto.sample(gan, n=8, first=2, layout=layout, **options)

    check_that_it_goes_on(call, tmp_path, after=after, again={"overwrite": overwrite})
    assert "The same command goes on" in capsys.readouterr().err


def test_finished_batches_are_not_drawn_again_after_a_full_disk(gan, tmp_path, monkeypatch):
    full = OSError(errno.ENOSPC, "No space left on device")
    interrupt(lambda: impasto.sample(gan, out=tmp_path, n=8), after=7, error=full)
    draw, counts = gan.draw_from, []
    monkeypatch.setattr(gan, "draw_from", lambda z, *rest: counts.append(len(z)) or draw(z, *rest))
    impasto.sample(gan, out=tmp_path, n=8)
    assert counts == [2]


@pytest.mark.parametrize("command", ["inpaint", "reconstruct", "decode"])
def test_the_commands_with_inputs_go_on(trained, coder, photos, tmp_path, command):
    model, input, options = coder, photos, {}
    if command == "inpaint":
        (photos / "4.jpg").unlink()
        Image.new("L", (8, 8), 255).save(mask := tmp_path / "mask.png")
        model, options = impasto.load(trained["diffusion"]), {"mask": mask, "repeats": 1}
    if command == "decode":
        impasto.encode(coder, photos, out=(input := tmp_path / "tokens.npz"))

    def call(**more):
        return getattr(impasto, command)(model, input, **options, **more)

    check_that_it_goes_on(call, tmp_path, after=3)


@pytest.mark.parametrize(("recipe", "n", "after"), [("cyclegan", 1, 3), ("munit", 2, 4)])
def test_translate_goes_on(shapes, photos, tmp_path, recipe, n, after):
    model = impasto.load(train_tiny(recipe, shapes, tmp_path / "run", {"train.steps": 1}))
    check_that_it_goes_on(partial(impasto.translate, model, photos, n=n), tmp_path, after=after)
    if n > 1:  # the result of a job that is discarded is spared, if the next one reads it
        out = tmp_path / "chain"
        interrupt(lambda: impasto.translate(model, photos, out=out), after=2)
        impasto.translate(model, out / "0.png", n=n, out=out, overwrite=True)
        assert set(contents(out)) == {"0.png", "0-0.png", "0-1.png"}


def test_changed_inputs_and_lost_results_are_redone_and_no_result_is_removed(
    coder, photos, tmp_path
):
    out = tmp_path / "out"
    interrupt(lambda: impasto.reconstruct(coder, photos, out=out), after=4)
    write_noise(photos / "0.jpg", (12, 12))
    (photos / "1.jpg").rename(tmp_path / "1.jpg")
    (out / "2.png").write_bytes(b"")
    untouched = results_in(out)["3.png"]
    impasto.reconstruct(coder, photos, out=out)
    (tmp_path / "1.jpg").rename(photos / "1.jpg")
    impasto.reconstruct(coder, photos, out=tmp_path / "straight")
    assert contents(out) == contents(tmp_path / "straight")
    assert results_in(out)["3.png"] == untouched


@pytest.mark.parametrize("mended", ["", "dark.png"])
def test_a_refused_input_costs_no_other_result(coder, photos, tmp_path, mended):
    out = tmp_path / "out"
    Image.new("I;16", (8, 8), 300).save(photos / "dark.png")
    with pytest.raises(UserError, match=r"dark\.png"):
        impasto.reconstruct(coder, photos, out=out)
    done = results_in(out)
    write_noise(photos / "dark.png", (8, 8))
    impasto.reconstruct(coder, photos / mended, out=out, overwrite=bool(mended))
    assert len(done) == 5
    assert done.items() <= results_in(out).items()
    assert set(contents(out)) == {*done, "dark.png"}


def test_no_picture_or_label_is_left_without_a_sample(trained, tmp_path):
    for number in range(17):
        write_noise(tmp_path / "photos" / f"{number}.png", (8, 8))
    sample = partial(impasto.sample, trained["diffusion"], out=tmp_path / "out")
    with pytest.raises(UserError, match="too few for 17 pictures"):
        sample(image=tmp_path / "photos", n=16)
    with pytest.raises(UserError, match="too few for 2 labels"):
        sample(label=["red", "blue"], n=1)
    assert len(sample(image=tmp_path / "photos")) == 17


def test_results_beside_their_inputs_are_not_taken_for_inputs(coder, photos):
    interrupt(lambda: impasto.reconstruct(coder, photos, out=photos, overwrite=True), after=2)
    impasto.reconstruct(coder, photos, out=photos)
    assert set(contents(photos)) == {f"{n}.{suffix}" for n in range(5) for suffix in ("jpg", "png")}


@pytest.mark.parametrize("change", ["--seed", "--image", "the model"])
def test_another_job_is_refused_or_replaces_all(trained, tmp_path, change):
    model, out = impasto.load(trained["diffusion"]), tmp_path / "out"
    options = {"n": 6, "image": write_noise(tmp_path / "a.png", (8, 8))}
    interrupt(lambda: impasto.sample(model, out=out, **options), after=4)
    before = contents(out)
    if change == "--seed":
        options["seed"] = 1
    elif change == "--image":
        Image.new("RGB", (8, 8)).save(options["image"])
    else:
        with torch.no_grad():
            next(model.network.parameters()).add_(0.1)
    with pytest.raises(UserError, match=f"differs from this one in {change}"):
        impasto.sample(model, out=out, **options)
    with pytest.raises(UserError, match="steps"):
        impasto.sample(model, out=out, steps=0, overwrite=True, **options)
    assert contents(out) == before
    impasto.sample(model, out=out, overwrite=True, **options)
    impasto.sample(model, out=tmp_path / "straight", **options)
    assert contents(out) == contents(tmp_path / "straight")


def test_the_results_of_a_discarded_job_go_with_it(coder, photos, tmp_path):
    out = tmp_path / "out"
    interrupt(lambda: impasto.reconstruct(coder, photos, out=out), after=3)
    with pytest.raises(UserError, match="in the input"):
        impasto.reconstruct(coder, photos / "4.jpg", out=out)
    impasto.reconstruct(coder, photos / "4.jpg", out=out, overwrite=True)
    assert [path.name for path in out.iterdir()] == ["4.png"]


@pytest.mark.parametrize("layout", ["table", "folders", "flat"])
def test_no_table_outlives_its_pictures(gan, tmp_path, layout):
    impasto.sample(gan, out=tmp_path, n=6, layout="table")
    tables = []
    with before_each_file(lambda _: tables.append((tmp_path / "metadata.jsonl").exists())):
        paths = impasto.sample(gan, out=tmp_path, n=2, label="red", layout=layout, overwrite=True)
    assert not any(tables)
    assert sorted(tmp_path.rglob("0*.png")) == paths
    assert (tmp_path / "metadata.jsonl").exists() == (layout == "table")


def test_an_unfinished_set_is_not_added_to(gan, tmp_path):
    interrupt(lambda: impasto.sample(gan, out=tmp_path, n=6), after=3)
    with pytest.raises(UserError, match="unfinished"):
        impasto.sample(gan, out=tmp_path, n=2, first=6, overwrite=True)
    assert len(impasto.sample(gan, out=tmp_path, n=6)) == 6


def test_arrays_that_would_pass_for_new_samples_are_refused(gan, tmp_path):
    impasto.sample(gan, out=tmp_path, n=3, format="npy")
    with pytest.raises(UserError, match=r"0002\.npy"):
        impasto.sample(gan, out=tmp_path, n=2, format="npy", overwrite=True)
    assert len(impasto.sample(gan, out=tmp_path, n=4, format="npy", overwrite=True)) == 4


def test_a_record_from_elsewhere_removes_nothing_outside_its_folder(gan, tmp_path):
    out = tmp_path / "out"
    interrupt(lambda: impasto.sample(gan, out=out, n=3), after=1)
    (log,) = out.glob(".*/log.jsonl")
    shutil.copy(out / "0000.png", tmp_path / "mine.png")
    log.write_text(log.read_text().replace("0000.png", "../mine.png") + '\n{"part": "cut')
    impasto.sample(gan, out=out, n=3)
    assert (tmp_path / "mine.png").exists()


KILLED_AT_THE_FIFTH = """
import os, sys
from impasto.cli import main
from impasto.storage import atomic
replace = atomic._replace
def killing(new, path):
    if path.name == "0004.png":
        os.kill(os.getpid(), int(sys.argv[1]))
    replace(new, path)
atomic._replace = killing
main(sys.argv[2:])
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows has no such signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_the_command_line_goes_on_after_a_signal(cli, trained, tmp_path, name):
    number = signal.Signals[name].value
    words = ["sample", str(trained["gan"]), "-n", "6", "--layout", "table", "--out"]
    command = [sys.executable, "-c", KILLED_AT_THE_FIFTH, str(number), *words, tmp_path / "out"]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ended.returncode == (-number if name == "SIGKILL" else 128 + number)
    assert ("The same command goes on" in ended.stderr) == (name != "SIGKILL")
    assert cli(*words, tmp_path / "out").status == cli(*words, tmp_path / "straight").status == 0
    assert contents(tmp_path / "out") == contents(tmp_path / "straight")
    rows = (tmp_path / "out" / "metadata.jsonl").read_text().splitlines()
    assert [json.loads(row)["label"] for row in rows] == ["blue", "red"] * 3


class TestWhatOverwriteSpares:
    def test_a_sample_that_is_varied(self, trained, tmp_path):
        paths = impasto.sample(trained["diffusion"], out=tmp_path, n=4)
        before = contents(tmp_path)
        for image in (paths[0], paths[3], tmp_path / "grid.png", tmp_path):
            with pytest.raises(UserError, match="replace the input"):
                impasto.sample(trained["diffusion"], out=tmp_path, n=5, image=image, overwrite=True)
        with pytest.raises(UserError, match="replace the input"):
            impasto.walk(trained["diffusion"], out=paths[0], image=paths[:2], overwrite=True)
        assert contents(tmp_path) == before

    def test_a_file_of_prompts(self, cli, captioned, tmp_path):
        run = train_tiny("gan+text", captioned, tmp_path / "run", {"train.steps": 1})
        (prompts := tmp_path / "prompts.txt").write_text("a red bar\n")
        outcome = cli("sample", run, "--prompt-file", prompts, "--out", tmp_path, "--overwrite")
        assert (outcome.status, prompts.read_text()) == (2, "a red bar\n")
        impasto.sample(run, prompt_file=prompts, n=2, out=tmp_path / "out")
        assert (tmp_path / "out" / "prompts.txt").read_text() == "a red bar\n" * 2

    def test_a_mask(self, trained, photos, tmp_path):
        Image.new("L", (8, 8), 255).save(mask := tmp_path / "0.png")
        with pytest.raises(UserError, match="replace the input"):
            impasto.inpaint(
                trained["diffusion"], photos / "0.jpg", mask=mask, out=tmp_path, overwrite=True
            )

    def test_the_files_of_a_run(self, trained, tmp_path):
        run = shutil.copytree(trained["gan"], tmp_path / "run")
        before = contents(run)
        for out in (run, run / "model", run / "previews", run / "checkpoints" / "more"):
            with pytest.raises(UserError, match="a run or a model"):
                impasto.sample(run, out=out, overwrite=True)
        with pytest.raises(UserError, match="belongs to the run"):
            impasto.walk(run, out=next(run.glob("previews/*.png")), overwrite=True)
        assert contents(run) == before
        assert len(impasto.sample(run, out=run / "samples", n=1)) == 1
