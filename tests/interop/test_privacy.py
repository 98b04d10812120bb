"""What an export holds of its maker, and what it may replace."""

import json
import shutil
from pathlib import Path
from unittest import mock

import pytest
import torch
from PIL import Image
from support.exports import assert_holds_none_of
from support.runs import snapshot
from support.tiny import train_tiny

import impasto
from impasto import UserError
from impasto.core.specs import TextSpec
from impasto.interop.importing.record import Record, read_record, write_record
from impasto.runs.scores import store_scores
from impasto.storage import model_swap
from impasto.storage.model_folder import save_model


@pytest.fixture(scope="module")
def captioned_run(captioned, encoder, tmp_path_factory):
    """Its encoder is a folder with paths and notes in it, and its scores name data and prompts."""
    home = tmp_path_factory.mktemp("home") / "ann_secret"
    folder = shutil.copytree(encoder, home / "encoder")
    (folder / "notes.txt").write_text("ann_secret")
    for name in ("config.json", "tokenizer_config.json"):
        settings = json.loads((folder / name).read_text())
        (folder / name).write_text(json.dumps(settings | {"_name_or_path": str(folder)}))
    settings = {"text.encoder": str(folder), "train.steps": 1}
    run = train_tiny("diffusion+text", captioned, home / "run", settings).path
    options = {"prompt": "ann_secret", "image": ["ann_secret.png"], "steps": 3}
    method = {"samples": 4, "backbone": f"{home}/resnet", "options": options}
    scores = {"metrics": {"recall": 0.5}, "methods": {"recall": method}, "warnings": []}
    store_scores(run, {"model": "model", "step": 1, "data": [str(home)], "reverse": False} | scores)
    return run


@pytest.mark.slow(but=["impasto"])
@pytest.mark.parametrize("format", ["impasto", "onnx"])
def test_no_byte_of_an_export_is_a_caption_or_a_path(captioned_run, format, tmp_path):
    captions = impasto.load(captioned_run).spec.text.captions
    folder = impasto.export(captioned_run, out=tmp_path / "out", format=format)
    assert_holds_none_of(folder, "ann_secret", tmp_path.parent, *captions)
    assert "steps=3" in (folder / "README.md").read_text()
    assert (folder / "samples.png").is_file()


def test_without_its_captions_a_model_draws_the_same_and_asks_for_a_prompt(captioned_run, tmp_path):
    folder = impasto.export(captioned_run, out=tmp_path / "out", samples=False)
    model, original = impasto.load(folder), impasto.load(captioned_run)
    assert torch.equal(model.sample(1, prompt="a red bar"), original.sample(1, prompt="a red bar"))
    assert '--prompt "YOUR TEXT"' in (folder / "README.md").read_text()
    with pytest.raises(UserError, match=r"no default prompt.*--prompt"):
        model.sample(1)
    picture, mask = torch.zeros(1, *model.spec.shape), torch.eye(model.spec.height)
    assert torch.equal(model.inpaint(picture, mask), original.inpaint(picture, mask))

    asked = impasto.export(captioned_run, out=tmp_path / "asked", samples=False, with_data=True)
    assert torch.equal(impasto.load(asked).sample(2), original.sample(2))
    again = impasto.export(asked, out=tmp_path / "again", samples=False)
    assert_holds_none_of(again, *original.spec.text.captions)


def test_the_stored_vectors_of_captions_stay_behind(captioned_run, tmp_path):
    trained = impasto.load(captioned_run)
    text = TextSpec(width=5, captions=("my daughter", "our house"))
    model = type(trained)(trained.config, trained.spec.model_copy(update={"text": text}))
    vectors = model.prompts.known.normal_(generator=torch.Generator().manual_seed(0))
    save_model(model, tmp_path / "model", step=1)
    folder = impasto.export(tmp_path / "model", out=tmp_path / "out", samples=False)
    assert_holds_none_of(folder, *text.captions, *(row.numpy().tobytes() for row in vectors))
    assert torch.equal(impasto.load(folder).sample(2, prompt=vectors), model.sample(2))
    with pytest.raises(UserError, match="--vectors"):
        impasto.load(folder).sample(1)


def test_held_out_pictures_are_on_the_card_only_when_asked_for(shapes, tmp_path):
    run = train_tiny("vqvae", shapes, tmp_path / "run", {"train.steps": 1})
    folder = impasto.export(run, out=tmp_path / "out", with_data=True)
    assert Image.open(folder / "samples.png").width > 8
    impasto.export(run, out=folder, overwrite=True)
    assert not list(tmp_path.glob("out*/**/*.png"))


def test_the_record_of_an_import_loses_its_file_names(trained, tmp_path):
    model = shutil.copytree(trained["gan"] / "model", tmp_path / "model")
    notes = "ann_G.pth goes from A to B.", "D could not be carried: /home/ann/d.", "It is small."
    counters = {"step": None, "epoch": None, "carried": (), "settings": {}}
    write_record(
        model, Record(project="X", file="ann.pt", recipe="gan", notes=notes, **counters), {}
    )
    folder = impasto.export(model, out=tmp_path / "out", samples=False)
    assert "ann" not in (folder / "imported.json").read_text()
    assert read_record(folder).notes == ("It is small.",)


def test_a_path_among_a_models_settings_is_refused(trained, tmp_path):
    model = impasto.load(trained["gan"])
    spec = model.spec.model_copy(update={"details": {"bank": r"C:\Users\ann\bank.sf2"}})
    save_model(type(model)(model.config, spec), tmp_path / "model", step=1)
    with pytest.raises(UserError, match=r"details.bank is a path.*--with-data"):
        impasto.export(tmp_path / "model", out=tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


class TestReplacing:
    @pytest.fixture
    def earlier(self, trained, tmp_path):
        return impasto.export(trained["gan"], out=tmp_path / "shared" / "out")

    @pytest.fixture
    def replace(self, trained, earlier):
        return lambda: impasto.export(
            trained["diffusion"], out=earlier, samples=False, overwrite=True
        )

    def test_the_folder_holds_the_new_export_alone(self, earlier, replace, monkeypatch):
        for name in (".git/HEAD", ".export-a1b2c3d4/model.safetensors"):
            (earlier / name).parent.mkdir()
            (earlier / name).touch()
        monkeypatch.chdir(earlier)
        replace()
        names = {".git", "README.md", "SHA256SUMS", "config.json", "model.safetensors"}
        assert {path.name for path in Path().iterdir()} == names
        assert list(earlier.parent.iterdir()) == [earlier]
        assert impasto.info(earlier)["model"] == "diffusion"

    @pytest.mark.parametrize("name", ["LICENSE", "mine.safetensors", "photos/1.png"])
    def test_a_file_that_no_export_wrote_stops_it(self, earlier, replace, name):
        (earlier / name).parent.mkdir(exist_ok=True)
        (earlier / name).write_text("mine")
        before = snapshot(earlier)
        with pytest.raises(UserError, match=f"{name.partition('/')[0]}.*which no export wrote"):
            replace()
        assert snapshot(earlier) == before

    def test_someone_elses_list_of_hashes_makes_no_export(self, earlier, replace):
        (earlier / "README.md").write_text("My weights.")
        with pytest.raises(UserError, match="which no export wrote"):
            replace()

    @pytest.mark.parametrize("out", ["run", "run/best", "run/model", "run/new/deep", "link", "."])
    def test_nothing_in_or_around_a_run_is_written(self, trained, tmp_path, out):
        run = shutil.copytree(trained["diffusion"], tmp_path / "run")
        (tmp_path / "link").symlink_to(run / "model")
        before = snapshot(run)
        with pytest.raises(UserError, match=r"the run|no export wrote"):
            impasto.export(trained["gan"], out=tmp_path / out, overwrite=True)
        with pytest.raises(UserError, match=r"the run|already holds"):
            impasto.import_checkpoint(tmp_path / "any.pth", out=tmp_path / out)
        assert snapshot(run) == before

    def test_a_kill_while_it_writes_leaves_the_earlier_export_as_it_was(self, earlier, replace):
        before = snapshot(earlier)
        with (
            mock.patch.object(model_swap, "recover"),  # a killed process clears nothing up
            mock.patch("impasto.interop.checksums.write_sums", side_effect=SystemExit),
            pytest.raises(SystemExit),
        ):
            replace()
        assert snapshot(earlier) == before
        assert not list(earlier.parent.rglob(".*"))
        replace()
        assert list(earlier.parent.iterdir()) == [earlier]


@pytest.mark.parametrize("renames", range(6))
def test_a_swap_that_is_killed_after_any_rename_is_finished_or_undone(tmp_path, renames):
    (target := tmp_path / "out").mkdir()
    for name in "ab":
        (target / name).write_text("old")
    rename, left = Path.rename, iter(range(renames))

    def rename_until_killed(source, destination):
        if next(left, None) is None:
            raise SystemExit
        rename(Path(source), destination)

    def swap():
        with model_swap.swapped_in(target, lambda folder: sorted(folder.iterdir())) as draft:
            for name in "bcd":
                (draft / name).write_text("new")

    with (
        mock.patch.object(Path, "rename", rename_until_killed),
        mock.patch("shutil.move", rename_until_killed),
        pytest.raises(SystemExit),
    ):
        swap()
    model_swap.recover(target)
    expected = dict.fromkeys("ab", "old") if renames < 3 else dict.fromkeys("bcd", "new")
    assert {path.name: path.read_text() for path in target.iterdir()} == expected
    assert list(tmp_path.iterdir()) == [target]
