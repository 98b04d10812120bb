"""test/ is for `eval` alone, and `eval` never scores what a run has trained on."""

from dataclasses import astuple, replace

import pytest

from impasto import UserError
from impasto.data.file_table import FileTable
from impasto.data.held_out import files_to_score, split_in_words, training_files
from impasto.data.listing import File, with_validation


def files_in(**counts):
    names = [f"{split}/{n}.png" for split, count in counts.items() for n in range(count)]
    return [
        File(0, name, "1:1", name.partition("/")[0], None, name, checksum)
        for checksum, name in enumerate(names, 1)
    ]


def marked(files, split):
    return {file.name for file in files if file.split == split}


def test_validation_is_held_out_of_train_whatever_test_holds():
    files = files_in(train=100, test=30)
    split = with_validation(files, 0.1)
    assert marked(split, "val") == marked(with_validation(files[:100], 0.1), "val") != set()
    assert marked(split, "test") == marked(files, "test")
    assert marked(files_to_score(files, 0.1, True), "val") == marked(files, "test")


@pytest.mark.parametrize(("train", "share"), [(100, 0), (7, 0.5)])
def test_test_never_stands_in_for_validation(train, share):
    files = files_in(train=train, test=30)
    assert with_validation(files, share) == files


@pytest.mark.parametrize("form", ["rows", "columns"])
@pytest.mark.parametrize("counts", [{"train": 20, "test": 3}, {"train": 20, "val": 2, "test": 3}])
def test_a_run_that_validated_on_test_keeps_its_split(form, counts):
    files = files_in(**counts)
    stored = [list(astuple(file))[:7] for file in files]
    if form == "columns":
        stored = FileTable.of(files).to_json() | {"format_version": 1}
    split = with_validation(FileTable.from_json(stored), 0.3)
    assert marked(split, "train") == marked(files, "train")
    assert marked(split, "val") == (marked(files, "val") or marked(files, "test"))
    assert list(FileTable.from_json(FileTable.of(files).to_json())) == files


def test_a_renamed_copy_of_the_data_is_scored_on_what_was_held_out():
    files = files_in(train=100)
    copy = [replace(file, key=f"copy of {file.key}") for file in files]
    trained_on = training_files(files, 0.1)
    scored = files_to_score(copy, 0.1, False, trained_on)
    assert marked(scored, "val") == marked(with_validation(files, 0.1), "val")
    assert split_in_words(copy, False, trained_on) == "what the run has not trained on"


@pytest.mark.parametrize("is_own", [True, False])
def test_data_that_was_all_trained_on_is_refused(is_own):
    files = files_in(train=100)
    with pytest.raises(UserError, match="impasto eval MODEL OTHER_FOLDER"):
        files_to_score(files, 0, is_own, training_files(files, 0))
