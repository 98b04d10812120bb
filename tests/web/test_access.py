"""Only the user, on the page itself, can use the server, and only within its folders."""

import os
import shutil
import stat
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient
from support.pictures import write_noise
from support.runs import free_port
from support.web import card, expect, logged_in, server, tab

import impasto
from impasto.web.access import Guard, Keys
from impasto.web.jobs import Queue

START = {"data": "0/shapes", "goal": "pictures", "minutes": "1", "name": "new"}


@pytest.fixture
def address(studio):
    with server(studio) as found:
        yield found


@pytest.fixture
def client(address):
    with logged_in(address) as found:
        yield found


def test_nothing_is_shown_or_started_without_the_token(address, client):
    bare = address.partition("?")[0]
    with httpx.Client(trust_env=False, headers=client.headers) as other:
        for path in ("", "report?run=runs/first", "train", "play"):
            assert client.get(path).status_code == 200
            answer = other.get(f"{client.base_url}{path}")
            assert (answer.status_code, "first" in answer.text) == (401, False)
        assert other.post(f"{client.base_url}start", data=START).status_code == 401
        wrong = other.get(bare, params={"token": "é" + address[-31:]})
        assert (wrong.status_code, "not the token" in wrong.text) == (401, True)
        assert client.base_url.path not in wrong.text
        cookie = {"cookie": f"impasto={client.cookies['impasto']}"}
        assert other.get(f"{bare}train", headers=cookie).status_code == 401
    assert Queue().jobs() == []


def test_another_site_or_host_name_is_refused_even_with_the_cookie(client):
    for origin in ("http://example.test", f"http://127.0.0.1:{free_port()}", "null"):
        assert client.post("start", data=START, headers={"origin": origin}).status_code == 403
    del client.headers["origin"]
    assert client.post("start", data=START).status_code == 403
    assert client.get("", headers={"host": "example.test"}).status_code == 403
    embedded = {"sec-fetch-site": "same-site", "sec-fetch-dest": "image"}
    assert client.get("preview?run=runs/first", headers=embedded).status_code == 403
    assert "frame-ancestors 'none'" in client.get("").headers["content-security-policy"]
    assert Queue().jobs() == []


def test_other_machines_must_log_in_too(monkeypatch):
    """The guard alone, so that nothing listens beyond this machine."""
    monkeypatch.setattr("socket.getfqdn", lambda: "lab.example.test")
    keys = Keys()
    login = PlainTextResponse("log in", 401)
    guard = Guard(PlainTextResponse("in"), keys, "0.0.0.0", lambda _: login)
    for host in ("192.0.2.7:7860", "lab.example.test:7860"):
        client = TestClient(guard, base_url=f"http://{host}")
        assert client.get(keys.home).status_code == 401
        assert client.get(f"/?token={keys.token}").text == "in"
    assert client.get(keys.home, headers={"host": "other.example.test"}).status_code == 403


def test_nothing_outside_its_folders_is_reached(studio, client, trained):
    private = write_noise(studio.parent / "private" / "secret.png")
    (studio / "linked").symlink_to(private.parent)
    (studio / "runs" / "linked").symlink_to(trained["gan"])
    assert "linked" not in client.get("train").text + client.get("").text + client.get("play").text
    for data in (
        "0/linked",
        "0/../private",
        "0/%2e%2e/private",
        f"0/{private.parent}",
        "1",
        "0/\0",
    ):
        for page, key in {"findings": "data", "captions": "data", "train": "in"}.items():
            assert "no such folder" in client.get(page, params={key: data}).text
        assert client.get("thumbnail", params={"file": f"{data}/secret.png"}).status_code == 400
    for run in ("runs/linked", "..", ""):
        assert "no such run" in client.get("report", params={"run": run}).text
    assert "no longer kept" in client.get("result", params={"key": str(private)}).text

    (studio / "shapes" / "red" / "more.png").symlink_to(private)
    for answer in (
        client.post("start", data=START),
        client.post("captions", data={"data": "0/shapes"}),
    ):
        assert f"impasto ui --data {private.parent}" in answer.text
    with server(studio, data=[private.parent]) as address, logged_in(address) as wider:
        assert "21 pictures" in wider.get("findings?data=0/shapes").text
        assert "1 picture" in wider.get("findings?data=1").text


def test_an_upload_stays_in_its_own_new_folder(studio, client, monkeypatch):
    def put(name, content=b"x"):
        return client.put("upload", params={"drop": drop, "name": name}, content=content)

    drop = client.post("upload", data={"name": "../../shapes"}).text
    for name in ("../out.png", "/out.png", "a//b.png", ""):
        assert "no name for a file" in put(name).text
    for name in ("a/b.png", "..\\c.png", "C:d.png", "é" * 300 + ".png", "e.py", ".git/config"):
        assert put(name).status_code == 204
    assert "Two files" in put("a/b.png", b"other").text
    assert "how large" in put("f.png", iter([b"x"])).text
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(9, 9, 0))
    assert "no room" in put("g.png").text
    assert "no such folder" in client.get("findings", params={"data": drop}).text

    client.post("upload", data={"drop": drop})
    (folder,) = (studio / "uploads").iterdir()
    files = {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*.*")}
    assert files == dict.fromkeys(["a/b.png", "C_d.png", "é" * 98 + ".png"], b"x")
    assert "has ended" in put("late.png").text
    drop = "0/shapes"
    assert "has ended" in put("late.png").text


def test_a_port_in_use_and_a_missing_folder_are_explained(address, studio, cli):
    assert "another --port" in cli("ui", studio, "--port", urlsplit(address).port).err
    assert "is no folder" in cli("ui", studio / "gone").err
    assert "is no folder" in cli("ui", studio, "--data", studio / "gone").err


@pytest.mark.skipif(os.name == "nt", reason="it reads the modes of POSIX")
def test_the_browser_gets_the_token_from_a_private_file(studio, browser, monkeypatch):
    opened, seen = [], threading.Event()
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr("webbrowser.open", lambda address: (opened.append(address), seen.set()))

    def visit_and_stop():
        assert seen.wait(60)
        assert "token" not in opened[0]
        assert stat.S_IMODE(Path(urlsplit(opened[0]).path).parent.stat().st_mode) == 0o700
        with browser.new_context() as context:
            page = context.new_page()
            page.goto(opened[0])
            expect(card(page, "first")).to_be_visible()
            assert "token" not in page.url
            page.wait_for_load_state()  # its script has noted the path
            page.goto(f"http://127.0.0.1:{port}/")
            expect(card(page, "first")).to_be_visible()

    monkeypatch.setattr("impasto.web.server._wait_for_ctrl_c", visit_and_stop)
    impasto.ui(studio, port=(port := free_port()), device="cpu")
    assert not Path(urlsplit(opened[0]).path).exists()


@contextmanager
def neighbour(page):
    """A server of this test on another port, which shows `page` and notes the cookies it gets."""
    cookies = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            cookies.append(self.headers["cookie"])
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()
            self.wfile.write(page.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{other.server_port}/", cookies
        other.shutdown()


@pytest.mark.slow
def test_a_page_on_another_port_gets_no_cookie_and_starts_nothing(address, browser):
    with tab(browser, address) as page:
        fields = "".join(f"<input name={key} value={value}>" for key, value in START.items())
        form = f"<form method=post action={page.home}start>{fields}<button>Go</button></form>"
        with neighbour(form) as (other, cookies):
            page.goto(other)
            page.get_by_role("button").click()
            expect(page.locator("body")).to_contain_text("Another site cannot")
        assert set(cookies) == {None}
        page.goto(page.home)
    assert Queue().jobs() == []
