"""What the exporters of all families share. Each family tests its own."""

import re
import traceback
from contextlib import suppress
from unittest import mock

import pytest
import torch
from support.exports import assert_stand_ins_agree, onnx_of
from support.places import VAE
from support.tiny import train_tiny
from torch import nn

import impasto
from impasto.interop.onnx import stand_ins, writer
from impasto.interop.onnx.graphs import Loop, Sizes
from impasto.nn import blocks


def test_a_format_that_a_model_lacks_is_refused(cli, shapes, tmp_path):
    run = train_tiny(VAE, shapes, tmp_path / "run", {"train.steps": 1})
    outcome = cli("export", run, "--out", tmp_path / "out", "--format=onnx", "--trust-code")
    assert outcome.status == 2
    assert re.search("your own class. Use --format impasto.* torch.onnx.export", outcome.err)
    with pytest.raises(impasto.UserError, match=r"Did you mean onnx\? Choose from impasto, "):
        impasto.export(run, out=tmp_path / "out", format="onx")


def test_each_stand_in_equals_what_it_stands_for():
    x = torch.randn(2, 3, 5, 9)
    cases = [(x, 1), (x, 3), (x, 16), (x, 4, "replicate")]
    assert_stand_ins_agree(stand_ins.SHARED, pad_to_multiple=cases)


def test_the_real_functions_return_even_after_a_failure():
    before = dict(vars(blocks))
    with suppress(ZeroDivisionError), stand_ins.traceable(nn.Identity(), stand_ins.SHARED):
        assert blocks.pad_to_multiple is not before["pad_to_multiple"]
        raise ZeroDivisionError
    assert vars(blocks) == before


GRAPHS = ["pix2pix", "cut", "ugatit", "munit", "gan+text", "gan+critic", "diffusion+text"]
GRAPHS += ["gan+sketch+critic", "diffusion+guided", "cut+critic", "ugatit+critic", "munit+critic"]
GRAPHS += ["diffusion+latent", "dvae", "vqvae", "vqgan", "music", "music+attention"]


@pytest.mark.slow(but=["munit"])
@pytest.mark.parametrize("name", GRAPHS)
def test_no_graph_asks_len_for_its_batch(request, monkeypatch, name):
    """`len` gives a plain int, which would fix the batch. This finds the line without tracing."""
    batch, places = 11, set()

    def length(tensor):
        if tensor.shape[0] % batch == 0:
            places.add(str(traceback.extract_stack()[-2]))
        return tensor.shape[0]

    def run(model, graph, path, replaced):
        sizes = Sizes(batch, model.spec.height, model.spec.width, 5)
        for part in (graph.step, graph.finish) if isinstance(graph, Loop) else (graph,):
            inputs = writer._example(part, sizes)
            with stand_ins.traceable(model, replaced), monkeypatch.context() as patch:
                patch.setattr(torch.Tensor, "__len__", length)
                part.function(**inputs)

    monkeypatch.setattr(writer, "require", mock.Mock())
    monkeypatch.setattr(writer, "_write_graph", run)
    monkeypatch.setattr(writer, "tensor_tables", mock.Mock(side_effect=ZeroDivisionError))
    with pytest.raises(ZeroDivisionError):
        onnx_of(request, name)
    assert not places
