"""The card's programs, in onnxruntime, give what `sample` gives."""

import numpy as np
import pytest
from support.exports import asked, assert_close, example_of, first_noise, onnx_of, run_graph, slow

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
