"""Replacing a file that another program has open, as Windows refuses to for a while."""

import os
from types import SimpleNamespace

from impasto.storage import atomic


def test_a_blocked_rename_is_tried_again_on_windows(tmp_path, monkeypatch):
    replace, waits = os.replace, []

    def blocked_twice(new, path):
        if len(waits) < 2:
            raise PermissionError(13, "Access is denied")
        replace(new, path)

    monkeypatch.setattr(atomic, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(atomic, "time", SimpleNamespace(sleep=waits.append))
    monkeypatch.setattr(os, "replace", blocked_twice)
    atomic.write_text(tmp_path / "a.txt", "new")
    assert ((tmp_path / "a.txt").read_text(), len(waits)) == ("new", 2)
