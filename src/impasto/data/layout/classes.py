"""Classes that folders do not give: StyleGAN's file of labels, and folders that are batches."""

import json
import posixpath
import re
import unicodedata
from collections.abc import Sequence

from impasto.core.errors import UserError, listed
from impasto.data.names import class_name
from impasto.data.sources import Source, read_at_most, relative
from impasto.io.text_files import decode_text

LABEL_FILE = "dataset.json"
MAX_LABEL_BYTES = 2**28


class BadLabels(UserError):
    """A file of labels that does not give every image its class."""


def stylegan_labels(source: Source, name: str, images: Sequence[str]) -> dict[str, str]:
    """The class of each of the `images` that a dataset.json covers, in place of its folder's.

    StyleGAN's dataset_tool.py writes `{"labels": [[name, number], ...]}`, or null for the list.
    """
    path = source.path / name
    folder = posixpath.join(posixpath.dirname(name), "")
    below = {_spelling(im.removeprefix(folder)): im for im in images if im.startswith(folder)}
    try:
        content = read_at_most(source, name, MAX_LABEL_BYTES)
        if not content.strip():
            raise ValueError("the file is empty")
        if b'"labels"' not in content.replace(b"\0", b""):  # other tools use this name too
            return {}
        rows = json.loads(decode_text(content, path))["labels"]
        if not rows or not isinstance(rows, list) or not isinstance(rows[0], list):
            return {}
        labels: dict[str, str] = {}
        for written, label in rows:
            text = _class_of(label)
            if labels.setdefault(_spelling(written), text) != text:
                raise ValueError(f"{written} has two labels")
    except Exception as error:  # zipfile, its decompressors and odd JSON raise every kind
        raise BadLabels(
            f"The labels in {path} cannot be read: {str(error).rstrip('.')}. It must be like "
            '{"labels": [["00000/img00000000.png", 3], ...]}.'
        ) from error
    if unlabelled := [inside for inside in below if inside not in labels]:
        raise BadLabels(f"{path} has no label for {listed(unlabelled, 3)}.")
    return {image: labels[inside] for inside, image in below.items()}


def _spelling(name: str) -> str:
    """Normalise a name: macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", relative(name))


def _class_of(label: object) -> str:
    """The class of a StyleGAN label, which may also be a one-hot vector."""
    if isinstance(label, list) and label.count(1) == 1 and label.count(0) == len(label) - 1:
        return str(label.index(1))
    name = class_name(label)
    if name is None:
        raise ValueError(f"the label {str(label)[:40]} is no class")
    return name.strip()


def are_batches(folders: Sequence[str | None], names: Sequence[str]) -> bool:
    """Whether the folders of some files only count them, as FFHQ's 01000/01234.png does.

    So do StyleGAN's 00001/img00001234.png, and img2dataset's 00001/000011234.jpg.
    """
    for folder, name in zip(folders, names, strict=True):
        match = re.search(r"/(img)?(\d{5,})\.\w+$", name)
        if not (match and re.fullmatch(r"\d{5,}", folder or "")):
            return False
        number = int(match[2])
        counts = number // 1000 * 1000, number // 1000, number // 10_000
        if not match[1] and int(str(folder)) not in counts:
            return False
    return True
