"""Comparing runs with a learned codebook, which differ in their rounding."""

from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

import torch

from support.families import REMOVED

_TIE = 1e-6  # in mean squared distance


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
    from impasto.models.tokenizers.vqvae.recipe import VqvaeRecipe

    autoencode = VqvaeRecipe.autoencode

    def with_shared_ties(recipe, images, step):
        with ExitStack() as hooks:
            if recipe.config.model.quantizer.type == "ema":
                for level, quantizer in enumerate(recipe.model.quantizers):
                    paths = [folder / f"{step.index}-{level}-{row}.pt" for row in step.noise.rows]
                    hooks.enter_context(quantizer.register_forward_hook(partial(_as_before, paths)))
            return autoencode(recipe, images, step)

    with mock.patch.object(VqvaeRecipe, "autoencode", with_shared_ties):
        yield


def _as_before(paths, quantizer, arguments, result):
    """Change a codebook's result where the tokens in `paths`, one for each example, tie with it."""
    for path, tokens in zip(paths, result.tokens, strict=True):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.save(tokens.clone(), path)
    first = torch.stack([torch.load(path) for path in paths])
    error = (arguments[0] - quantizer.vectors[first]).square().mean(-1)
    is_tie = (first != result.tokens) & (error < result.error + _TIE)
    if not is_tie.any():
        return result
    tokens = torch.where(is_tie, first, result.tokens)
    shift = quantizer.vectors[tokens] - quantizer.vectors[result.tokens]
    error = torch.where(is_tie, error, result.error)
    return result._replace(tokens=tokens, vectors=result.vectors + shift, error=error)
