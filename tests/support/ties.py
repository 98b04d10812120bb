"""Comparing runs with a learned codebook, which differ in their rounding."""

from contextlib import contextmanager
from itertools import count
from unittest import mock

import torch

from support.families import REMOVED

_TIE = 1e-5  # in squared distance


@contextmanager
def same_ties(folder):
    """Make the runs that share `folder` choose alike between two codes that are equally near.

    A plain background gives equal vectors, and so twin codes. Rounding then chooses between them,
    and the codebooks part. Here the first run's tokens for each example are stored, and a later
    run, in any process, takes them where they are as near as its own. Any other token stays its
    own, so that a real difference still shows.
    """
    if "vqvae" in REMOVED:
        yield
        return
    from impasto.models.tokenizers.vqvae import quantizers
    from impasto.models.tokenizers.vqvae.recipe import VqvaeRecipe

    autoencode, nearest_codes = VqvaeRecipe.autoencode, quantizers.nearest_codes

    def shared(tokens, name):
        path = folder / f"{name}.pt"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            torch.save(tokens.clone(), path)
        return torch.load(path)

    def with_shared_ties(recipe, images, step):
        searches, rows = count(), step.noise.rows

        def search(vectors, codebook):
            name = f"{step.index}-{next(searches)}"
            ours = nearest_codes(vectors, codebook)
            examples = zip(ours.chunk(len(rows)), rows, strict=True)
            first = torch.cat([shared(tokens, f"{name}-{row}") for tokens, row in examples])
            errors = [(vectors - codebook[tokens]).square().sum(1) for tokens in (first, ours)]
            return torch.where(errors[0] < errors[1] + _TIE, first, ours)

        with mock.patch.object(quantizers, "nearest_codes", search):
            return autoencode(recipe, images, step)

    with mock.patch.object(VqvaeRecipe, "autoencode", with_shared_ties):
        yield
