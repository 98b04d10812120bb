"""The batched form of attention, which some CPUs take, against PyTorch's fused one."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from impasto.nn import attention

MASK = torch.tensor([[1, 1, 0, 1, 0], [0, 0, 0, 0, 0]]).bool()[:, None, None]


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"scale": 1.0}, {"mask": MASK}])
def test_it_gives_the_results_and_gradients_of_the_fused_kernel(options, monkeypatch):
    monkeypatch.setattr(attention, "_multiplies_by_onednn", lambda _: True)
    monkeypatch.delattr(attention, "scaled_dot_product_attention")
    *parts, pull = torch.randn(4, 2, 3, 5, 8, generator=torch.Generator().manual_seed(0))
    parts = [part.clone().requires_grad_() for part in parts]
    theirs = {key.replace("mask", "attn_mask"): value for key, value in options.items()}
    found = attention.dot_product_attention(*parts, **options)
    expected = scaled_dot_product_attention(*parts, **theirs)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, parts, pull) for y in (found, expected)))
