"""Our own exported folder: its card, its hashes, the hub, and folders that mean harm."""

import errno
import hashlib
import json
import re
import shutil
import socket
import threading
import tracemalloc
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import urlsplit

import pytest
import torch
from PIL import Image
from support.places import ROOT, VAE
from support.runs import snapshot
from support.tiny import train_tiny

import impasto
from impasto import UserError
from impasto.interop.card import plain
from impasto.storage.model_hub import fetch_model


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    return impasto.export(trained["gan"], out=tmp_path_factory.mktemp("exported") / "squares")


@pytest.fixture(scope="module")
def with_code(shapes, tmp_path_factory):
    """An export whose class was in a file that is now gone."""
    folder = tmp_path_factory.mktemp("private")
    file = shutil.copy(ROOT / "examples" / "vae.py", folder)
    settings = {"train.steps": 1, "train.batch_size": 4, "model.width": 8}
    recipe = f"{file}:{VAE.rpartition(':')[2]}"
    run = impasto.train(recipe, shapes, out=folder / "run", settings=settings)
    with pytest.raises(UserError, match="--trust-code"):
        impasto.export(run, out=folder / "vae")
    impasto.export(run, out=folder / "vae", trust_code=True)
    (folder / "vae.py").unlink()
    return folder / "vae"


def assert_nothing_private(folder, tmp_path):
    for path, content in snapshot(folder).items():
        for private in (tmp_path.parent, ROOT):
            assert str(private).encode() not in content, path


def edit(folder, key, value):
    description = table = json.loads((folder / "config.json").read_text())
    *sections, leaf = key.split(".")
    for section in sections:
        table = table[section]
    table[leaf] = value
    (folder / "config.json").write_text(json.dumps(description))


def test_an_export_is_the_same_model_with_a_hash_for_each_file(exported, trained, tmp_path):
    assert torch.equal(impasto.load(exported).sample(3), impasto.load(trained["gan"]).sample(3))
    sums = dict(line.split()[::-1] for line in (exported / "SHA256SUMS").read_text().splitlines())
    assert sums.keys() == {"README.md", "config.json", "model.safetensors", "samples.png"}
    for name, expected in sums.items():
        assert hashlib.sha256((exported / name).read_bytes()).hexdigest() == expected
    again = impasto.export(exported, out=tmp_path / "again", samples=False)
    assert (again / "config.json").read_bytes() == (exported / "config.json").read_bytes()
    assert "samples.png" not in (again / "README.md").read_text()


def test_the_card_tells_of_the_run_and_its_commands_work(cli, tokenizer, shapes, tmp_path):
    run = shutil.copytree(tokenizer, tmp_path / "run")
    psnr = impasto.evaluate(run, shapes, metrics="psnr")["metrics"]["psnr"]
    outcome = cli("export", run, "--out", tmp_path / "out", "--with-data")
    assert outcome.status == 0
    card = (tmp_path / "out" / "README.md").read_text()
    for words in ("| vqvae |", "150 steps", "to train on", "8x8, RGB", f"| psnr | {psnr:.4g} |"):
        assert words in card
    assert Image.open(tmp_path / "out" / "samples.png").width > 8
    assert_nothing_private(tmp_path / "out", tmp_path)
    program = re.search(r"```python\n(.*?)```", card, re.S)[1]
    exec(program.replace("MODEL", str(tmp_path / "out")), own := {"images": torch.rand(1, 3, 8, 8)})
    assert own["result"][0].shape == (1, 4, 4)

    impasto.resume(run, settings={"train.steps": 151})
    later = impasto.export(run, out=tmp_path / "later")
    assert "| psnr |" not in (later / "README.md").read_text()


def test_a_users_words_stay_text_on_the_card():
    assert plain("a|b\n# <img> [c](d) *e* _f_ g_h") == r"a\|b # &lt;img> [c\](d) \*e\* \_f\_ g_h"


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_flipped_bit_is_noticed_anywhere(exported, tmp_path, name):
    path = shutil.copytree(exported, tmp_path / "copy") / name
    content = path.read_bytes()
    for number, place in enumerate(range(0, len(content), len(content) // 40)):
        flipped = bytes([content[place] ^ 1 << number % 8])
        path.write_bytes(content[:place] + flipped + content[place + 1 :])
        with pytest.raises(UserError, match=r"damaged"):
            impasto.load(path.parent)


def test_the_line_ends_of_windows_are_no_damage(exported, tmp_path):
    path = shutil.copytree(exported, tmp_path / "copy") / "config.json"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert impasto.load(path.parent).spec.classes == ("blue", "red")


def test_a_class_travels_with_its_model_and_runs_only_with_permission(with_code, tmp_path):
    moved = shutil.copytree(with_code, tmp_path / "moved")
    assert_nothing_private(moved, tmp_path)
    assert "trust_code=True" in (moved / "README.md").read_text()
    with pytest.raises(UserError, match="--trust-code"):
        impasto.load(moved)
    assert impasto.load(moved, trust_code=True).sample(2).shape == (2, 3, 8, 8)


def test_a_text_encoder_from_a_folder_travels_with_its_model(captioned, encoder, tmp_path):
    own = shutil.copytree(encoder, tmp_path / "encoder")
    (own / "notes.md").write_text("private")
    settings = {"text.encoder": str(own), "train.steps": 1}
    run = train_tiny("gan+text", captioned, tmp_path / "run", settings)
    expected = impasto.load(run).sample(1, prompt="a red bar")
    folder = impasto.export(run, out=tmp_path / "out").rename(tmp_path / "moved")
    shutil.rmtree(own)
    assert torch.equal(impasto.load(folder).sample(1, prompt="a red bar"), expected)
    assert not list(folder.rglob("notes.md"))
    assert_nothing_private(folder, tmp_path)


def test_an_export_replaces_neither_its_source_nor_a_run(cli, trained, tmp_path):
    run = shutil.copytree(trained["gan"], tmp_path / "run")
    before = snapshot(run)
    for out in (run, run / "model"):
        assert "would replace" in cli("export", run, "--out", out, "--overwrite").err
    assert snapshot(run) == before


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT, errno.EROFS])
def test_a_disk_that_takes_no_more_gets_a_message_and_no_half(cli, trained, tmp_path, number):
    with mock.patch("hashlib.file_digest", side_effect=OSError(number, "no", "place")):
        outcome = cli("export", trained["gan"], "--out", tmp_path / "out")
    assert outcome.status == 1
    assert re.search(r"Cannot write place: .* folder on", outcome.err)
    assert not list(tmp_path.iterdir())


class TestFoldersThatMeanHarm:
    @pytest.fixture
    def folder(self, trained, tmp_path):
        """A run's, which has no checksum of config.json to stop an edit sooner."""
        return shutil.copytree(trained["diffusion"] / "model", tmp_path / "model")

    @pytest.mark.parametrize("name", ["config.json", "model.safetensors", "imported.json"])
    def test_a_link_may_not_lead_out(self, folder, tmp_path, name):
        (folder / name).touch()
        (folder / name).symlink_to((folder / name).rename(tmp_path / "outside"))
        for function in (impasto.load, impasto.info):
            with pytest.raises(UserError, match="outside of its model folder"):
                function(folder)

    @pytest.mark.parametrize("name", ["../own.py", "./../own.py", "./link.py"])
    def test_even_trusted_code_may_not_lie_outside(self, folder, tmp_path, name):
        (tmp_path / "own.py").write_text("raise SystemExit")
        (folder / "link.py").symlink_to(tmp_path / "own.py")
        edit(folder, "type", f"{name}:Net")
        with pytest.raises(UserError, match="outside of its model folder"):
            impasto.load(folder, trust_code=True)

    def test_a_text_encoder_may_not_lie_outside(self, folder):
        edit(folder, "data.text", {"width": 4, "encoder": "../elsewhere", "probe": []})
        with pytest.raises(UserError, match="outside of its model folder"):
            impasto.load(folder)

    @pytest.mark.parametrize(
        ("key", "value"),
        [
            ("config.network.width", 10**6),
            ("config.network.width", 10**30),
            ("config.network.blocks", 10**6),
            ("config.network.patch", 10**5),
            ("config.network.multipliers", [1] * 10**4),
            ("config.sampling.steps", 10**6),
            ("config.conditioner.width", 2**20),
            ("data.height", 10**6),
            ("data.channels", 10**12),
            ("data.classes", [[[]]]),
            ("type", "translator"),
        ],
        ids=lambda value: str(value)[:30],
    )
    def test_absurd_sizes_are_refused_before_they_are_built(self, folder, key, value):
        edit(folder, key, value)
        made, empty = [], torch.nn.Parameter.__new__

        def counted(cls, data, *rest, **more):
            made.append(data.numel())
            return empty(cls, data, *rest, **more)

        with mock.patch.object(torch.nn.Parameter, "__new__", counted), pytest.raises(UserError):
            impasto.load(folder)
        assert len(made) < 3000
        assert sum(made) < 2**27

    def test_info_refuses_data_without_a_form(self, cli, folder):
        edit(folder, "data", {})
        assert "no usable 'data'" in cli("info", folder).err

    @pytest.mark.parametrize(
        ("content", "expected"),
        [
            (b"[" * 10**6, "nested|Cannot read"),
            (b'{"a":' * 100 + b"1" + b"}" * 100, "nested"),
            (b'{"format_version": ' + b"9" * 10**5 + b"}", "Cannot read"),
            (b"[" + b"[]," * 2**23 + b"1]", "16 MiB"),
        ],
        ids=["endless", "deep", "digits", "large"],
    )
    def test_absurd_text_is_refused_in_little_memory(self, folder, content, expected):
        (folder / "config.json").write_bytes(content)
        load = impasto.load
        tracemalloc.start()
        try:
            with pytest.raises(UserError, match=expected):
                load(folder)
            assert tracemalloc.get_traced_memory()[1] < 2**23
        finally:
            tracemalloc.stop()


class Hub(BaseHTTPRequestHandler):
    """As much of the hub as its own client needs to fetch a repository."""

    COMMIT = "c" * 40

    def do_GET(self):
        path = urlsplit(self.path).path
        self.server.asked.append(path)
        name, verb, revision, file = re.fullmatch(
            r"(?:/api/models)?/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?", path
        ).groups()
        folder = self.server.repositories.get(name)
        if folder is None or revision not in (None, "main", "v1", self.COMMIT):
            return self.answer(404, b"{}")
        files = {str(path.relative_to(folder)): own for path, own in snapshot(folder).items()}
        if verb == "resolve":
            return self.answer(200, files[file]) if file in files else self.answer(404, b"{}")
        listed = [
            {"rfilename": n, "type": "file", "path": n, "size": len(c), "oid": self.etag(c)}
            for n, c in files.items()
        ]
        info = {"id": name, "sha": self.COMMIT, "siblings": listed}
        return self.answer(200, json.dumps(listed if verb == "tree" else info).encode())

    do_HEAD = do_GET

    def etag(self, content):
        return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()

    def answer(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", self.etag(content))
        self.send_header("X-Repo-Commit", self.COMMIT)
        self.end_headers()
        self.wfile.write(content * (self.command == "GET"))

    def log_message(self, *_):
        pass


class TestTheHub:
    @pytest.fixture(autouse=True)
    def hub(self, exported, with_code, encoder, tmp_path, monkeypatch):
        """The real client, which can reach only a server of ours."""
        import huggingface_hub

        server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
        server.repositories = {"ann/squares": exported, "ann/vae": with_code, "bo/bert": encoder}
        server.asked, resolve = [], socket.getaddrinfo

        def only_ours(host, port, *rest, **more):
            if (host, port) != server.server_address:
                raise OSError(f"the test may not reach {host}")
            return resolve(host, port, *rest, **more)

        monkeypatch.setattr(socket, "getaddrinfo", only_ours)
        api = partial(huggingface_hub.HfApi, f"http://127.0.0.1:{server.server_port}", token=False)
        monkeypatch.setattr(huggingface_hub, "HfApi", api)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        huggingface_hub.close_session()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
        server.server_close()
        huggingface_hub.close_session()
        fetch_model.cache_clear()

    def test_a_name_serves_wherever_a_folder_does(self, cli, hub, exported, shapes, tokenizer):
        expected = impasto.load(exported).sample(2)
        for name in ("ann/squares", "ann/squares@v1", "hf://ann/squares"):
            assert torch.equal(impasto.load(name).sample(2), expected)
        hub.repositories["ann/tokens"] = impasto.export(tokenizer, out="tokens")
        short = "train.steps=1", "train.batch_size=4"
        for command in (
            ("info", "ann/squares"),
            ("sample", "ann/squares", "--out", "samples"),
            ("export", "ann/squares", "--out", "again"),
            ("eval", "ann/tokens", shapes, "--metrics", "psnr", "--unseen"),
            ("reconstruct", "ann/tokens", shapes, "--out", "rebuilt"),
            ("train", "vqvae", shapes, "--out", "tuned", "train.init=ann/tokens", *short),
            ("train", "prior", shapes, "--out", "prior", "tokenizer=ann/tokens", *short),
        ):
            assert (outcome := cli(*command)).status == 0, outcome.err
        assert not any(path.endswith("samples.png") for path in hub.asked)

    def test_code_from_the_hub_needs_permission(self):
        with pytest.raises(UserError, match="--trust-code"):
            impasto.load("ann/vae")
        assert len(impasto.load("ann/vae", trust_code=True).sample(2)) == 2

    def test_without_the_hub_an_earlier_copy_serves(self, cli, hub):
        impasto.load("ann/squares")
        fetch_model.cache_clear()
        with mock.patch.object(socket, "getaddrinfo", side_effect=OSError("no network")) as tries:
            assert "from earlier" in cli("sample", "ann/squares", "--out", "out").err
            tries.reset_mock()
            assert "does not exist on this machine" in cli("info", "ann/other").err
            assert tries.call_count == 1

    def test_another_projects_weights_are_not_fetched(self, cli, hub):
        assert "no model of impasto" in cli("info", "bo/bert").err
        assert not any(path.endswith(".safetensors") for path in hub.asked)

    @pytest.mark.parametrize("name", ["ann/sqares", "ann/squares@v2"])
    def test_an_unknown_name_is_said_to_be_in_neither_place(self, cli, name):
        outcome = cli("sample", name, "--out", "out")
        assert outcome.status == 2
        assert re.search("does not exist on this machine, and .* no such model", outcome.err)

    def test_a_mistyped_path_is_not_sent_to_the_hub(self, cli, hub, tmp_path):
        (tmp_path / "ann" / "square").mkdir(parents=True)
        for name in ("runs/photos", "./bo/bert", "a/b/c", "photos", "ann/squares"):
            outcome = cli("sample", name, "--out", "out")
            assert (outcome.status, "does not exist" in outcome.err) == (2, True)
        assert "Did you mean ann/square?" in outcome.err
        for command in (("info", "./bo/bert"), ("eval", "./bo/bert", "ann")):
            outcome = cli(*command)
            assert (outcome.status, "does not exist" in outcome.err) == (2, True)
        assert not hub.asked
        assert cli("info", "hf:ann/squares").status == 0
