"""The simulated device computes rightly, and notices each kind of fault that is planted here."""

import pytest
import torch
from simulated_device import DEVICE, simulated
from torch import nn
from torch.nn import functional as F

from impasto.engine.tuning import tuned

FAULTS = {
    "mixed devices": [
        lambda x: x + torch.ones(4),
        lambda x: torch.stack([x.sum(), torch.tensor(1.0)]),
        lambda x: torch.zeros(()).add_(x.sum()),
        lambda x: torch.ones(4)[x.argmax(-1)],
        lambda x: nn.Linear(4, 4)(x),
    ],
    "float64": [lambda x: x.double(), lambda x: torch.ones(1, dtype=torch.float64).to(x.device)],
    "no deterministic form": [
        lambda x: F.adaptive_max_pool2d(x, 1).sum().backward(),
        lambda x: F.adaptive_avg_pool2d(x, 3).sum().backward(),
        lambda x: torch.ops.aten.upsample_bicubic2d(x, [8, 8], False).sum().backward(),
        lambda x: F.cross_entropy(x, x.argmax(1)),
    ],
    "a generator of another device": [
        lambda x: torch.randn(2, generator=torch.Generator(), device=x.device),
        lambda x: torch.randn(2, generator=torch.Generator(x.device)),
    ],
}
WAITS = [
    lambda x: x.sum().item(),
    lambda x: bool(x.sum() > 0),
    lambda x: x.tolist(),
    lambda x: x.cpu(),
    lambda x: x[x > 0],
    lambda x: x[torch.tensor([0])],
    lambda x: x.nonzero(),
    lambda x: torch.tensor([1.0], device=x.device),
]


@pytest.fixture(autouse=True)
def _deterministic():
    with tuned(DEVICE, deterministic=True):
        yield


def picture():
    return torch.rand(1, 2, 4, 4, device=DEVICE, requires_grad=True)


@pytest.mark.parametrize(("kind", "fault"), [(k, f) for k, own in FAULTS.items() for f in own])
def test_a_planted_fault_is_named_with_its_line(kind, fault):
    with pytest.raises(AssertionError, match=rf"{kind}.*test_simulated_device.py:\d+"), simulated():
        fault(picture())


@pytest.mark.parametrize("wait", WAITS)
def test_a_planted_wait_is_counted(wait):
    with simulated() as device:
        wait(picture())
    assert device.waits.total() == 1


def test_what_cuda_allows_passes_and_views_are_no_kernels():
    with simulated() as device:
        x = torch.randn(4, 4, generator=torch.Generator(DEVICE), device=DEVICE)
        y = (x.T[1:] * torch.tensor(2.0)).unsqueeze_(0)
        y += torch.ones(4).to(DEVICE, non_blocking=True)
    assert (y.device, y.shape) == (DEVICE, (1, 3, 4))
    assert (device.kernels, device.waits.total()) == (4, 0)


def test_gradients_are_the_cpus():
    network, x = nn.Sequential(nn.Conv2d(2, 3, 3), nn.SiLU(inplace=True)), torch.rand(1, 2, 4, 4)
    weight = network[0].weight
    (expected,) = torch.autograd.grad(network(x).sum(), weight)
    with simulated():
        network.to(DEVICE)(x.to(DEVICE)).sum().backward()
        assert weight.grad.device == DEVICE
        torch.testing.assert_close(weight.grad.cpu(), expected)


def test_a_seed_gives_other_numbers_than_on_the_cpu():
    def drawn(device):
        return torch.rand(4, generator=torch.Generator(device).manual_seed(0), device=device).cpu()

    with simulated():
        assert torch.equal(drawn(DEVICE), drawn(DEVICE))
        assert not torch.equal(drawn(DEVICE), drawn("cpu"))
