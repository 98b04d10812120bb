"""The card's program, in onnxruntime, gives what `sample` gives."""

import pytest
from exports import asked, assert_close, example_of, first_noise, onnx_of, slow


@pytest.mark.parametrize("name", slow("diffusion", "diffusion+text", "diffusion+latent"))
def test_a_denoiser_samples_by_the_cards_program(request, name):
    model, folder = onnx_of(request, name)
    options, inputs = asked(model)
    found = example_of(folder, first_noise(*model.shape), **inputs)
    assert_close(found, model.sample(4, sampler="ddim", **options))
