"""Noise for some rows of a batch."""

import pytest
import torch

from impasto.core.seeds import Noise


@pytest.mark.parametrize("size", [1, 2, 3, 5, 14])
def test_thinned_rows_have_the_same_noise_and_mean_however_the_batch_is_cut(size):
    values = torch.arange(14.0)

    def mean(rows):
        place, noise, weight = Noise("key", rows=rows, total=14).thinned(4)
        return weight * (values[rows.start : rows.stop][place] * noise.uniform()).mean()

    parts = [range(start, min(start + size, 14)) for start in range(0, 14, size)]
    whole = (values[::4] * Noise("key", "thinned", rows=range(4), total=4).uniform()).mean()
    torch.testing.assert_close(sum(mean(rows) * len(rows) / 14 for rows in parts), whole)
