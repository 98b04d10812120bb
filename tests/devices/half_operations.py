"""The operations that stay in 16 bits on a GPU, for the tests on a simulated and a real one."""

from functools import partial

import pytest
import torch
from torch.nn import functional

from impasto.nn import half_precision

OURS_AND_PLAIN = {
    "doubled": (
        half_precision.doubled,
        partial(functional.interpolate, scale_factor=2, mode="bilinear"),
    ),
    "repeated": (half_precision.repeated, partial(functional.interpolate, scale_factor=2)),
    **{
        f"norm of {groups}": (
            partial(half_precision.group_norm, groups=groups),
            partial(functional.group_norm, num_groups=groups),
        )
        for groups in (1, 2)
    },
}
every_half_operation = pytest.mark.parametrize("name", OURS_AND_PLAIN)


def assert_agrees_with_float32(name, size, device, dtype):
    """In its values and its gradient. It must also keep its type, and channels-last."""
    ours, plain = OURS_AND_PLAIN[name]
    generator = torch.Generator().manual_seed(0)
    x = (1 + 2 * torch.randn(3, 8, *size, generator=generator)).to(dtype)
    x = x.contiguous(memory_format=torch.channels_last)
    exact = x.float().requires_grad_()
    expected = plain(exact)
    pull = torch.randn(expected.shape, generator=generator).to(dtype)
    expected.backward(pull.float())
    half = x.to(device).requires_grad_()
    with torch.autocast(device.type, dtype):
        found = ours(half)
    found.backward(pull.to(device))
    assert (found.dtype, found.stride(1)) == (dtype, 1)
    for result, wanted in ((found.detach(), expected.detach()), (half.grad, exact.grad)):
        assert (result.cpu() - wanted).norm() < 0.01 * wanted.norm()
