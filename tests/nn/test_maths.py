"""Schedules, losses, penalties, augmentations and Muon, against their formulas."""

import math

import pytest
import torch
from torch import nn

from impasto.core.schedules import Constant, Cosine, Exponential, Linear, Stepped
from impasto.core.seeds import Noise
from impasto.engine.muon import Muon, orthogonalize
from impasto.nn.adversarial import r1_penalty
from impasto.nn.attention import Attention
from impasto.nn.augment import augment


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("schedule", "values"),
    [
        (Constant(warmup_steps=4), {0: 0.5, 3: 2, 99: 2}),
        (Cosine(warmup_steps=20, final=1), {9: 1, 20: 2, 40: 1.5 + 0.5**1.5, 60: 1.5, 100: 1}),
        (Linear(), {0: 2, 50: 1, 99: 0.02}),
        (Linear(hold=0.6, final=0.4), {0: 2, 60: 2, 80: 1.2, 100: 0.4}),
        (Exponential(rate=0.1, floor=0.5), {0: 2, 10: 2 / math.e, 99: 0.5}),
        (Stepped(every=10, factor=0.1), {9: 2, 10: 0.2, 25: 0.02}),
    ],
)
def test_schedules(schedule, values):
    assert {step: schedule(2.0, step, 100) for step in values} == pytest.approx(values)


def test_r1_of_a_linear_critic_is_half_its_squared_weights():
    critic = nn.Linear(5, 1)
    with torch.autocast("cpu", torch.bfloat16):
        penalty = r1_penalty(critic, torch.randn(3, 5))
    penalty.backward()
    torch.testing.assert_close(penalty, critic.weight.square().sum() / 2)
    torch.testing.assert_close(critic.weight.grad, critic.weight)


def test_r1_passes_through_attention_in_a_compiled_critic():
    attention = Attention(8, heads=2)
    compiled = torch.compile(attention, backend="aot_eager")
    r1_penalty(compiled, torch.randn(2, 5, 8)).backward()
    assert attention.query.weight.grad.abs().sum() > 0


def augmented(images, kind):
    return augment(images, [kind], Noise(0, rows=range(len(images)), total=len(images)))


@pytest.mark.parametrize("kind", ["color", "translation", "cutout"])
def test_an_augmentation_varies_by_image_and_is_differentiable(kind):
    images = torch.rand(1, 3, 6, 8, dtype=torch.float64).repeat(8, 1, 1, 1).requires_grad_()
    assert len(augmented(images, kind).unique(dim=0)) > 3
    assert torch.autograd.gradcheck(lambda x: augmented(x, kind), images, fast_mode=True)


def test_translation_reaches_an_eighth_of_each_side_both_ways():
    images = torch.zeros(500, 1, 8, 16)
    images[:, :, 4, 8] = 1
    _, _, rows, columns = augmented(images, "translation").nonzero().T
    assert len(rows) == 500
    assert (rows.unique().tolist(), columns.unique().tolist()) == ([3, 4, 5], [6, 7, 8, 9, 10])


def test_cutout_hides_up_to_a_quarter_and_color_spares_alpha():
    images = torch.rand(200, 4, 8, 8) + 0.1
    hidden = (augmented(images, "cutout") == 0).float().mean((1, 2, 3))
    assert (hidden.min(), hidden.max()) == (1 / 16, 1 / 4)
    assert torch.equal(augmented(images, "color")[:, 3], images[:, 3])


def test_truncation_gives_the_truncated_normal():
    from impasto.models.gan.noise_priors import truncate

    z = truncate(torch.randn(100_000), 1.0)
    assert z.abs().max() <= 1 + 1e-6
    density, mass = math.exp(-0.5) / math.sqrt(2 * math.pi), math.erf(0.5**0.5)
    assert z.var().item() == pytest.approx(1 - 2 * density / mass, rel=0.02)


@pytest.mark.parametrize("shape", [(16, 64), (64, 16)])
def test_orthogonalising_keeps_the_directions_and_evens_out_their_sizes(shape):
    matrices = torch.randn(3, *shape) * torch.tensor([1e-4, 1, 1e4])[:, None, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    inner = left.mT @ orthogonalize(matrices) @ right.mT
    sizes = inner.diagonal(dim1=1, dim2=2)
    assert ((sizes > 0.6) & (sizes < 1.25)).all()
    torch.testing.assert_close(inner, sizes.diag_embed(), atol=1e-3, rtol=0)


def test_muon_agrees_with_pytorchs_on_matrices_and_with_adamw_on_the_rest():
    convolution, bias = torch.randn(16, 8, 3, 3), torch.randn(16)
    ours = [nn.Parameter(convolution.to(memory_format=torch.channels_last)), nn.Parameter(bias + 0)]
    theirs = [nn.Parameter(convolution.flatten(1).clone()), nn.Parameter(bias.clone())]
    shared = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        Muon(ours, momentum=0.9, betas=(0.8, 0.9), **shared),
        torch.optim.Muon(theirs[:1], momentum=0.9, adjust_lr_fn="match_rms_adamw", **shared),
        torch.optim.AdamW(theirs[1:], betas=(0.8, 0.9), **shared),
    ]
    for _ in range(4):
        for our, their in zip(ours, theirs, strict=True):
            our.grad = torch.randn_like(our)
            their.grad = our.grad.reshape(their.shape).clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours[1], theirs[1])
    moved = (theirs[0] - convolution.flatten(1)).norm()
    assert (ours[0].flatten(1) - theirs[0]).norm() < 0.03 * moved  # theirs iterates in bfloat16
