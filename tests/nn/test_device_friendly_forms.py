"""Forms that never wait for a GPU, and are deterministic on one, against their plain forms."""

import torch
from torch.nn.functional import adaptive_max_pool2d

from impasto.core.seeds import Noise
from impasto.data.midi.rolls import lengths
from impasto.nn.norms import global_max_pool


def test_global_max_pooling_has_the_values_and_gradients_of_adaptive_pooling_even_in_ties():
    x = torch.randint(3, (2, 4, 5, 6)).float().requires_grad_()
    found, wanted, weights = global_max_pool(x), adaptive_max_pool2d(x, 1), torch.rand(2, 4, 1, 1)
    assert torch.equal(found, wanted)
    assert torch.equal(*(torch.autograd.grad(y, x, weights)[0] for y in (found, wanted)))


def test_the_pool_stores_what_a_loop_over_the_images_would():
    from impasto.nn.adversary.image_pool import ImagePool

    pool, plain = ImagePool(7, (1, 1, 1)), []
    for step in range(20):
        noise, same = (Noise(step, "pool", rows=range(5), total=5) for _ in range(2))
        images = 5.0 * step + torch.arange(5)
        pool.exchange(images.view(5, 1, 1, 1), noise)
        pool.commit(applied=True)
        for image, place in zip(images.tolist(), (same.uniform() * 2 * 7).long(), strict=True):
            if len(plain) < 7:
                plain.append(image)
            elif place < 7:
                plain[place] = image
        assert pool.images.flatten()[: pool.count].tolist() == plain


def test_note_lengths_are_those_of_the_data():
    from impasto.models.music.conditioner import _lengths

    rolls = (torch.rand(3, 2, 16, 12) < torch.tensor([0.2, 0.7])[:, None, None]).float()
    assert _lengths(rolls).tolist() == lengths(rolls.numpy() > 0.5).tolist()
