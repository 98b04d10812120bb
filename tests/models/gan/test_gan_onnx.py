"""A generator in onnxruntime gives what `sample` gives; and a server gives that out."""

import io
import runpy
import threading
from http.client import HTTPConnection

import numpy as np
import pytest
from PIL import Image
from support.exports import asked, assert_close, example_of, first_noise, onnx_of, slow
from support.places import ROOT
from support.runs import snapshot


def assert_the_example_serves_it_on_loopback(model, folder):
    server = runpy.run_path(ROOT / "examples" / "serve.py")["server_for"](folder, 0)
    assert server.server_address[0] == "127.0.0.1"
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def get(query):
        (connection := HTTPConnection(*server.server_address)).request("GET", query)
        return (response := connection.getresponse()).status, response.read()

    try:
        status, body = get("/?seed=7&label=red")
        assert [get(bad)[0] for bad in ("/?label=green", "/?seed=x", "/?size=9")] == [400] * 3
    finally:
        server.shutdown()
        server.server_close()
    noise = np.random.default_rng(7).standard_normal((1, model.config.noise_width), np.float32)
    assert status == 200
    found = model.pictures(Image.open(io.BytesIO(body)))
    assert_close(found, model.sample(noise=noise, label="red"), 0.005)


@pytest.mark.parametrize("name", ["gan", *slow("gan+text")])
def test_a_generator(request, name):
    model, folder = onnx_of(request, name)
    options, inputs = asked(model)
    assert_close(example_of(folder, first_noise(8), **inputs), model.sample(4, **options))
    for path, content in snapshot(folder).items():
        assert str(ROOT).encode() not in content, path
        assert b"site-packages" not in content, path
    if model.spec.classes:
        assert_the_example_serves_it_on_loopback(model, folder)
