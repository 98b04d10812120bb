"""Reads StyleGAN's file of class labels, and spots folders that are probably no classes."""

import json
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

from impasto.core.errors import listed
from impasto.data.bounded import read_at_most
from impasto.data.sources import Source, relative
from impasto.storage.text_files import decode_text

LABEL_FILE = "dataset.json"
MAX_LABEL_BYTES = 2**28
_PICTURES = re.compile(r"(jpeg)?images?|imgs?|rgb|photos?", re.I)
_NO_PICTURES = re.compile(r"masks?|labels?|annotations?|seg(mentation\w*)?|depth|thumb\w*", re.I)


def stylegan_labels(
    source: Source, name: str, images: Sequence[str], notes: list[str]
) -> dict[str, str | None]:
    """The class of each of the `images` that a dataset.json covers, in place of its folder's.

    StyleGAN's dataset_tool.py writes `{"labels": [[name, number], ...]}`, or null for the list.
    A fault is noted and not raised, since a stored run lists its data too, and needs no labels.
    """
    path, folder = source.path / name, posixpath.join(posixpath.dirname(name), "")
    own = {_spelling(name.removeprefix(folder)): name for name in images if name.startswith(folder)}
    # The tool's folders hold 1,000 files each, whatever their classes.
    unlabelled: dict[str, str | None] = {
        image: None for inside, image in own.items() if re.match(r"\d{5}/img\d+\.", inside)
    }
    try:
        content = read_at_most(source, name, MAX_LABEL_BYTES)
        if not content.strip():
            raise ValueError("the file is empty")
        if b'"labels"' not in content.replace(b"\0", b""):  # other tools use this name too
            return unlabelled
        rows = json.loads(decode_text(content, path).text)["labels"]
        if not rows or not isinstance(rows, list) or not isinstance(rows[0], list):
            return unlabelled
        labels: dict[str, str] = {}
        for written, label in rows:
            if labels.setdefault(_spelling(written), text := _class_of(label)) != text:
                raise ValueError(f"{written} has two labels")
    except Exception as error:  # zipfile, its decompressors and odd JSON raise every kind
        notes.append(
            f"The labels in {path} are not used: {str(error).rstrip('.')}. It must be like "
            '{"labels": [["00000/img00000000.png", 3], ...]}.'
        )
        return unlabelled
    if absent := [written for written in labels if written not in own]:
        notes.append(f"{path} labels images that are not there: {listed(absent, 3)}. Check it.")
    if len(absent) == len(labels):
        return unlabelled
    if bare := [inside for inside in own if inside not in labels]:
        notes.append(f"{path} has no label for {listed(bare, 3)}. To have classes, add theirs.")
    return {image: labels.get(inside) for inside, image in own.items()}


def _spelling(name: str) -> str:
    """Normalise a name: macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", relative(name))


def class_name(value: object) -> str | None:
    """The class that a number or a name stands for. pandas stores whole numbers as floats."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) if isinstance(value, int | str) else None


def _class_of(label: object) -> str:
    """The class of a StyleGAN label, which may also be a one-hot vector."""
    if isinstance(label, list) and label.count(1) == 1 and label.count(0) == len(label) - 1:
        return str(label.index(1))
    if (name := class_name(label)) is None:
        raise ValueError(f"the label {str(label)[:40]} is no class")
    return name.strip()


def doubtful_classes(counts: Counter[str]) -> Iterator[str]:
    """Notes on class folders that look like something else. `counts` are their numbers of files."""
    names = sorted(counts)
    sizes = {counts[name] for name in names[:-1]}
    is_numbered = all(re.fullmatch(r"\d{5,}", name) for name in names)
    if is_numbered and len(sizes) == 1 and min(sizes) % 1000 == 0:
        yield (
            f"The folders {listed(names, 3)} count as classes, but look like batches of "
            f"{min(sizes):,} files. If they are, set condition=none."
        )
    aids = list(filter(_NO_PICTURES.fullmatch, names))
    if aids and (pictures := next(filter(_PICTURES.fullmatch, names), None)):
        yield (
            f"What is in {listed(aids, 3)} counts as images to train on, as {pictures} does. To "
            f"leave it out, name the folder {pictures} alone."
        )
    # train_A and test_A are a layout of their own, for translation.
    words = {name: set(re.findall("[a-z]+", name.lower())) for name in names}
    training, held_out = (
        [name for name in names if words[name] & split and not words[name] & {"a", "b"}]
        for split in ({"train", "training"}, {"val", "valid", "validation", "test", "testing"})
    )
    if training and held_out:
        yield (
            f"The folders {listed(training + held_out, 4)} count as classes, and all are trained "
            "on. If they are splits, rename them to train, val and test."
        )
