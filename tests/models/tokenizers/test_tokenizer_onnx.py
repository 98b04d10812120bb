"""A tokenizer in onnxruntime gives what `encode` and `decode` give."""

import pytest
import torch
from support.exports import assert_close, onnx_of, run_graph, slow


@pytest.mark.parametrize("name", slow("dvae", "vqvae", "vqgan"))
def test_a_tokenizer_takes_any_size(request, name):
    model, folder = onnx_of(request, name)
    for shape in ((1, 3, 1, 1), (2, 3, 16, 16), (5, 3, 19, 34)):
        tokens = model.encode(images := torch.rand(shape))
        found = run_graph(folder / "encoder.onnx", image=images)
        for theirs, ours in zip(found, tokens, strict=True):
            assert (theirs != ours.numpy()).mean() < 0.01
        levels = {f"level_{number}": level for number, level in enumerate(tokens)}
        assert_close(run_graph(folder / "decoder.onnx", **levels)[0], model.decode(tokens))
