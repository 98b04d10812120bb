"""The web page's server, with a client or with Chromium. `make programs` installs that."""

import shutil
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
import pytest

from impasto.runs import folder
from impasto.web.jobs import Queue
from impasto.web.server import serving
from support.runs import free_port

MARKUP = "<img src=x onerror=document.title=1>"
# The first is Chromium without its windows, which opens a page in half the time.
_BROWSERS = "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"
CHROMIUM = next(filter(None, map(shutil.which, _BROWSERS)), None)
# The page's pauses, such as that between two looks at the runs, are cut to a fifth.
HASTE = "const wait = setTimeout; window.setTimeout = (call, ms) => wait(call, ms / 5);"
expect = pytest.importorskip("playwright.sync_api").expect


def server(root, port=None, **options):
    options = {"host": "127.0.0.1", "device": "cpu", "trust_code": False} | options
    return serving(root, port=port or free_port(), **options)


@contextmanager
def logged_in(address):
    """A client that asks as the page's own script does."""
    origin = "http://" + urlsplit(address).netloc
    headers = {"origin": origin, "impasto-part": "1"}
    with httpx.Client(headers=headers, trust_env=False, timeout=120) as client:
        client.base_url = origin + client.get(address).headers["location"]
        yield client


@contextmanager
def tab(browser, address, **options):
    """A page that has logged in. No script may fail, and nothing may come from another host."""
    with browser.new_context(reduced_motion="reduce", **options) as context:
        hosts, errors = set(), []
        context.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        context.on("weberror", lambda error: errors.append(error.error))
        context.set_default_timeout(40_000)
        context.add_init_script(f"{{ {HASTE} }}")
        page = context.new_page()
        page.goto(address)
        page.home = page.url
        yield page
        assert page.title().endswith("impasto")
        assert (hosts <= {"127.0.0.1", None}, errors) == (True, [])


def card(page, name):
    return page.get_by_role("article", name=name, exact=True)


def expect_state(page, name, state):
    expect(card(page, name).locator(".state")).to_have_text(state)


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def stop_all_jobs():
    for job in Queue().jobs():
        job.stop()
    until(lambda: not any(job.is_alive for job in Queue().jobs()))


@contextmanager
def device_in_use(run):
    """As if a terminal were training this run. Jobs wait, cheaply, and are stopped at the end."""
    with folder.locked(run):
        try:
            yield
        finally:
            stop_all_jobs()
