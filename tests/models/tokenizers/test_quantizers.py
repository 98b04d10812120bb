"""Codebooks, FSQ and the Gumbel relaxation, against their formulas and their known faults."""

import math

import pytest
import torch
from hypothesis import given, strategies as st
from torch.nn.functional import one_hot

from impasto.core.seeds import Noise
from impasto.models.tokenizers.dvae import gumbel
from impasto.models.tokenizers.vqvae.quantizers import EmaCodebook, Fsq
from impasto.nn import search
from impasto.nn.adaptive_weight import LossWithGradient


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def codebook(**settings):
    return EmaCodebook(EmaCodebook.Config(**{"codes": 32, "width": 4} | settings))


def update(book, vectors, step=0, *, applied=True, parts=1):
    """One step on vectors (B, h, w, D). Gives the tokens."""
    tokens, size = [], len(vectors) // parts
    for start in range(0, len(vectors), size):
        result = book(vectors[start : start + size])
        book.observe(result, Noise(step, rows=range(start, start + size), total=len(vectors)))
        tokens.append(result.tokens)
    book.commit(applied=applied)
    return torch.cat(tokens)


def test_the_nearest_code_is_that_of_cdist_across_chunks():
    vectors, codes = torch.randn(700, 5).double(), torch.randn(4096, 5).double()
    assert search.rows_at_once(4096, vectors.device) < 700
    assert torch.equal(search.nearest_codes(vectors, codes), torch.cdist(vectors, codes).argmin(1))


def test_the_value_is_the_code_and_the_gradient_passes_straight_through():
    book, x = codebook(), torch.randn(2, 3, 3, 4, requires_grad=True)
    book.start(torch.randn(100, 4))
    before = book.vectors.clone()
    result, direction = book(x), torch.randn_like(x)
    assert torch.equal(result.vectors, before[result.tokens])
    assert torch.equal(torch.autograd.grad(result.vectors, x, direction)[0], direction)
    torch.testing.assert_close(result.error.mean(), (x - result.vectors).square().mean())
    assert torch.equal(book.vectors, before)


def test_codes_are_the_quotient_of_two_moving_sums():
    book = codebook(codes=4, decay=0.9, patience=0)
    book.start(torch.randn(50, 4))
    counts, sums = torch.zeros(4), torch.zeros(4, 4)
    for step in range(5):
        x = torch.randn(4, 5, 5, 4)
        assigned = one_hot(update(book, x, step).flatten(), 4).float()
        counts = 0.9 * counts + 0.1 * assigned.sum(0)
        sums = 0.9 * sums + 0.1 * assigned.T @ x.flatten(0, 2)
    torch.testing.assert_close(book.vectors, sums / counts[:, None])


def test_codes_start_on_the_data_even_if_most_of_it_is_one_vector():
    book, x = codebook(), torch.cat([torch.ones(5000, 4), 7 + torch.randn(40, 4)])
    book.start(x)
    assert len(book.vectors.unique(dim=0)) == 32
    assert torch.cdist(book.vectors.double(), x.double()).amin(1).max() < 1e-5
    started = book.vectors.clone()
    book.start(-x)
    assert torch.equal(book.vectors, started)

    few = codebook()
    few.start(torch.ones(3, 4))
    assert len(few.vectors.unique(dim=0)) == 32


def test_a_code_that_the_first_batch_misses_stays_where_it_is():
    book = codebook()
    book.start(torch.randn(100, 4))
    before = book.vectors.clone()
    used = update(book, torch.randn(1, 1, 2, 4)).unique()
    moved = (book.vectors != before).any(1).nonzero()[:, 0]
    assert torch.equal(moved, used)


def test_killed_codes_are_revived_and_still_in_use_twenty_steps_later():
    book = codebook()
    book.start(torch.randn(100, 4))
    for step in range(20):
        update(book, torch.randn(8, 8, 8, 4), step)
    book.vectors[::2] = 1000
    for step in range(20, 32):
        update(book, torch.randn(8, 8, 8, 4), step)
    assert book.vectors.abs().max() < 10
    for step in range(32, 52):
        tokens = update(book, torch.randn(8, 8, 8, 4), step)
    assert len(tokens.unique()) == 32
    assert book.vectors.abs().max() < 10


def test_accumulation_changes_nothing_and_a_skipped_update_leaves_no_trace():
    whole, parts = codebook(patience=1), codebook(patience=1)
    whole.start(torch.randn(100, 4))
    whole.vectors[:9] = 50
    parts.load_state_dict(whole.state_dict())
    for step in range(8):
        x = torch.randn(8, 2, 2, 4)
        update(whole, x, step)
        update(parts, torch.full_like(x, torch.nan), step, applied=False)
        update(parts, x, step, parts=4)
    assert whole.vectors.abs().max() < 10
    torch.testing.assert_close(parts.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_mixed_precision_does_not_blur_the_search():
    book = codebook()
    book.start(100 + torch.randn(100, 4))
    x = 100 + torch.randn(2, 8, 8, 4)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = book(x)
    assert torch.equal(mixed.tokens, book(x).tokens)
    assert mixed.vectors.dtype == torch.float32


def test_under_bf16_every_fsq_index_survives_the_way_to_its_code_and_back():
    fsq = Fsq(Fsq.Config(levels=(8, 5, 5, 5)))
    inputs = (0.98 * fsq.vectors).atanh().bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        result = fsq(inputs)
    assert torch.equal(result.tokens, torch.arange(1000))
    assert torch.equal(result.vectors, fsq.vectors)


@given(st.lists(st.integers(2, 9), min_size=1, max_size=4), st.floats(width=32))
def test_fsq_indices_are_in_range_whatever_comes_in(levels, value):
    signs = torch.tensor([[1.0], [-1.0]]).expand(2, len(levels))
    tokens = Fsq(Fsq.Config(levels=levels))(signs * value).tokens
    assert ((tokens >= 0) & (tokens < math.prod(levels))).all()


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("temperature", [1.3, 0.05])
def test_the_relaxation_and_its_gradients_are_those_of_the_plain_formula(hard, temperature):
    shapes = (300, 6), (4096, 6), (4096,), (4096, 5)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    features, weight, bias, table = inputs
    uniform, direction = torch.rand(300, 4096).double(), torch.randn(300, 5).double()

    logits = features @ weight.T + bias
    y = ((logits - (-uniform.log()).log()) / temperature).softmax(1)
    plain = (one_hot(y.argmax(1), 4096) + y - y.detach() if hard else y) @ table
    ours, tokens = gumbel.relaxed_codes(
        *inputs, uniform.clone(), temperature=temperature, straight_through=hard
    )
    assert torch.equal(tokens, logits.argmax(1))
    torch.testing.assert_close(ours, plain)
    gradients = (torch.autograd.grad(output, inputs, direction) for output in (ours, plain))
    torch.testing.assert_close(*gradients)


def test_hard_samples_follow_the_softmax():
    logits, count = torch.tensor([0.0, 1.0, 2.0, -1.0]), 40_000
    uniform = Noise("test", rows=range(4), total=4).bulk_uniform(count // 4, 4).flatten(0, 1)
    inputs = torch.zeros(count, 1), torch.zeros(4, 1), logits, torch.eye(4), uniform
    drawn, _ = gumbel.relaxed_codes(*inputs, temperature=0.3, straight_through=True)
    torch.testing.assert_close(drawn.mean(0), logits.softmax(0), atol=0.01, rtol=0)


def test_the_kl_is_per_position_and_has_its_closed_form():
    logits = torch.tensor([[0.0] * 8, [200.0] + [0.0] * 7, [0.0, 0.0] + [-200.0] * 6])
    expected = torch.tensor([0, math.log(8), math.log(4)])
    torch.testing.assert_close(gumbel.kl_from_uniform(logits), expected)


def test_a_measured_loss_has_the_plain_gradient_and_can_match_another_in_length():
    weights, target = torch.randn(3, 2, 4, 4, requires_grad=True), torch.randn(3, 2, 4, 4)

    def gradient(loss):
        return torch.autograd.grad(loss, weights)[0]

    error = LossWithGradient(lambda x: (x - target).square(), 2 * weights, 0.7)
    plain = 0.7 * (2 * weights - target).square().mean()
    torch.testing.assert_close(error.term(), plain)
    torch.testing.assert_close(wanted := gradient(plain), gradient(error.term()))
    other = LossWithGradient(lambda x: 100 * x.sin().sum(1), 2 * weights)
    matched = gradient(other.term(other.scale_to_match([error])))
    torch.testing.assert_close(matched.flatten(1).norm(dim=1), wanted.flatten(1).norm(dim=1))
