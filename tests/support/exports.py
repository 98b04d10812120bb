"""Exporting tiny models, and running the exports in their own packages."""

import json
import re
from contextlib import chdir
from unittest import mock

import numpy as np
import pytest
import torch

import impasto
from impasto.core.seeds import Noise
from impasto.storage.model_folder import save_model
from support.runs import snapshot
from support.tiny import train_tiny


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def shaken(model, folder, spread=0.03):
    """Saved with noise on its weights, so that no layer which starts at zero goes untested."""
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data += spread * torch.randn_like(weight)
    save_model(model, folder, step=0)
    return impasto.load(folder, device="cpu", trust_code=True)


def example_of(folder, before=None, number=0, **replaced):
    """The result of a program on the card. `before` takes the place of its random numbers."""
    program = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)[number]
    for name in replaced:
        program = re.sub(rf"^{name} = .*", "", program, flags=re.M)
    random = mock.Mock(standard_normal=lambda *_: before.numpy())
    with chdir(folder), mock.patch("numpy.random.default_rng", return_value=random):
        exec(program.replace("MODEL", str(folder)), own := dict(replaced))
    return own["result"]


def first_noise(*shape):
    """What `sample(4)` starts from."""
    return Noise(0, "sample", rows=range(4), total=4).normal(*shape)


def assert_close(found, expected, tolerance=1e-3):
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0)


def onnx_of(request, name, settings=()):
    """A model of `TINY`, and the folder of its ONNX export."""
    fixture, folder = request.getfixturevalue, request.getfixturevalue("tmp_path")
    data = fixture("captioned" if "text" in name else "shapes")
    inner = fixture("tokenizer") if "latent" in name else None
    run = train_tiny(name, data, folder / "run", {"train.steps": 1, **dict(settings)}, inner)
    model = shaken(impasto.load(run, trust_code=True), folder / "model")
    options = {"format": "onnx", "samples": False, "trust_code": True}
    return model, impasto.export(folder / "model", out=folder / "onnx", **options)


def run_graph(path, **inputs):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    described = json.loads(path.with_name("onnx.json").read_text())["graphs"][path.name]
    for way, ports in {
        "inputs": session.get_inputs(),
        "outputs": session.get_outputs(),
    }.items():
        assert {name: port["shape"] for name, port in described[way].items()} == {
            port.name: port.shape for port in ports
        }
    return session.run(None, {name: np.asarray(value) for name, value in inputs.items()})


def asked(model):
    if model.spec.text:
        given = model.prompts(["a red bar"] * 4)
        return {"prompt": "a red bar"}, {name: x.numpy() for name, x in given.items()}
    return {"label": "red"}, {"label": np.ones(4, np.int64)}


def assert_stand_ins_agree(stand_ins, **cases):
    """`cases` has lists of arguments, by the names of the real functions."""
    assert cases.keys() == {real.__name__ for real in stand_ins}
    for real, stand_in in stand_ins.items():
        for arguments in cases[real.__name__]:
            assert torch.equal(stand_in(*arguments), real(*arguments))


def assert_holds_none_of(folder, *secrets):
    """No file's bytes, and no file's name, have any of these texts, paths or bytes in them."""
    for path, content in snapshot(folder).items():
        for secret in secrets:
            secret = secret if isinstance(secret, bytes) else str(secret).encode()
            assert secret not in content + path.name.encode(), (path, secret)
