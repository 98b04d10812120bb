"""The card's program, in onnxruntime, gives what `sample` gives."""

import numpy as np
import pytest
import torch
from support.exports import assert_stand_ins_agree, example_of, onnx_of, slow

from impasto.models.music.onnx import STAND_INS


@pytest.mark.parametrize("name", slow("music", "music+attention"))
def test_music_samples_by_the_cards_program(request, name):
    model, folder = onnx_of(request, name)
    withheld = np.ones((4, len(model.ensemble.conditions)), bool)
    noise, options = torch.randn(4, 2, 32, model.ensemble.width), model.sampling(sampler="ddim")
    for part in model.ensemble.parts:  # which is no work of the graph's
        vars(part)["is_line"] = False
    wanted = model.draw(lambda: noise, {}, options, model.unprompted(4))
    assert (example_of(folder, noise, withheld=withheld) != wanted.numpy()).mean() < 1e-3


def test_the_stand_in_equals_what_it_stands_for():
    assert_stand_ins_agree(STAND_INS, _lengths=[((torch.rand(2, 2, 16, 12) < 0.4).float(),)])
