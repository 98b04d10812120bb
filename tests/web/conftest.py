import shutil

import pytest
from support.web import CHROMIUM, expect, stop_all_jobs


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed: make programs")
    from playwright.sync_api import sync_playwright

    expect.set_options(timeout=40_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


@pytest.fixture
def studio(shapes, trained, tmp_path, monkeypatch):
    """The current folder, with shapes/ and the finished run runs/first; and a queue of its own."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    root = tmp_path / "studio"
    shutil.copytree(shapes, root / "shapes")
    shutil.copytree(trained["gan"], root / "runs" / "first")
    monkeypatch.chdir(root)
    yield root
    stop_all_jobs()
