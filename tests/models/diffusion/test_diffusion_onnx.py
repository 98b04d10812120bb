"""The card's programs, in onnxruntime, give what `sample` gives; and a server gives them out."""

import io
import runpy
import threading
from http.client import HTTPConnection

import numpy as np
import pytest
from PIL import Image
from support.exports import asked, assert_close, example_of, first_noise, onnx_of, run_graph, slow
from support.places import ROOT

from impasto.core.seeds import Noise


@pytest.mark.parametrize("name", slow("diffusion", "diffusion+text", "diffusion+latent", "distill"))
def test_the_generator_and_the_denoiser_sample_by_the_cards_programs(request, name):
    model, folder = onnx_of(request, name)
    options, inputs = asked(model)
    noise = first_noise(*model.shape)
    assert_close(example_of(folder, noise, **inputs), model.sample(4, **options))
    by_hand = example_of(folder, noise, number=1, **inputs)
    assert_close(by_hand, model.sample(4, sampler="ddim", **options))


@pytest.mark.slow
def test_a_random_sampler_takes_noise_for_each_step(request):
    settings = {"model.sampling.sampler": "ddpm", "condition": "none"}
    model, folder = onnx_of(request, "diffusion", settings)
    source = Noise(0, "sample", rows=range(4), total=4)
    noise, *more = (source.normal(*model.shape) for _ in range(5))
    (found,) = run_graph(folder / "generator.onnx", noise=noise, more_noise=np.stack(more, 1))
    assert_close(found, model.sample(4))


def test_the_example_serves_pictures_on_loopback(request):
    model, folder = onnx_of(request, "diffusion")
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
    noise = np.random.default_rng(7).standard_normal((1, *model.shape), np.float32)
    assert status == 200
    found = model.pictures(Image.open(io.BytesIO(body)))
    assert_close(found, model.sample(noise=noise, label="red"), 0.005)
