"""Converts a run's stored list of files, in any earlier form, to today's table of columns."""

import base64
import io
import zipfile
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from impasto.core.seeds import derive_seed

_SPLITS = ("train", "val", "test")

_Columns = dict[str, NDArray[Any]]


def upgraded(stored: Any) -> dict[str, Any]:
    """The JSON of a `FileTable` of version 2, from a list of rows or a table of version 1.

    Runs of those versions validated on test/ if they had no val/, and trained on all of train/.
    Their test files become validation files, so that they go on with the split they began with.
    """
    if isinstance(stored, list):
        columns = _from_rows(stored)
    elif stored["format_version"] == 1:
        columns = dict(np.load(io.BytesIO(base64.b64decode(stored["columns"])), allow_pickle=False))
    else:
        return dict(stored)
    splits = columns["split"]
    if not (splits == _SPLITS.index("val")).any():
        splits[splits == _SPLITS.index("test")] = _SPLITS.index("val")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, column in columns.items():
            content = io.BytesIO()
            np.save(content, column)
            archive.writestr(zipfile.ZipInfo(name), content.getvalue(), zipfile.ZIP_DEFLATED, 3)
    return {"format_version": 2, "columns": base64.b64encode(packed.getvalue()).decode()}


def _from_rows(rows: Sequence[Sequence[Any]]) -> _Columns:
    sources, names, stamps, splits, labels, keys, checksums, *_ = zip(*rows, strict=True)
    classes = sorted({label for label in labels if label is not None})
    codes = {label: code for code, label in enumerate(classes)} | {None: -1}
    return {
        "source": np.array(sources, "<i4"),
        "checksum": np.array(checksums, "<u4"),
        "block": np.zeros(len(rows), "<i8"),
        "split": np.array([_SPLITS.index(split) for split in splits], "u1"),
        "label": np.array([codes[label] for label in labels], "<i4"),
        "draw": np.array([derive_seed("holdout", key) / 2**63 for key in keys], "<f8"),
        **_joined("name", names),
        **_joined("stamp", stamps),
        **_joined("key", keys),
        **_joined("labels", classes),
    }


def _joined(name: str, texts: Iterable[str]) -> _Columns:
    parts = [text.encode("utf-8", "surrogatepass") for text in texts]
    return {
        name: np.frombuffer(b"".join(parts), "u1"),
        f"{name}_bounds": np.array([len(part) for part in parts], "<u4"),
    }
