"""A generator in onnxruntime gives what `sample` gives."""

import pytest
from support.exports import asked, assert_close, example_of, first_noise, onnx_of, slow
from support.places import ROOT
from support.runs import snapshot


@pytest.mark.parametrize("name", ["gan", *slow("gan+text")])
def test_a_generator(request, name):
    model, folder = onnx_of(request, name)
    options, inputs = asked(model)
    assert_close(example_of(folder, first_noise(8), **inputs), model.sample(4, **options))
    for path, content in snapshot(folder).items():
        assert str(ROOT).encode() not in content, path
        assert b"site-packages" not in content, path
