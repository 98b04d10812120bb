"""A model that gains parts: what it knows of its own moves to their new places."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from impasto.core.errors import UserError
from impasto.data.midi.spec import folded
from impasto.models.music.mixer import RollMixer
from impasto.models.music.model import Music
from impasto.models.music.parts_denoiser import PartsDenoiser

_COUNTED = ("denoiser.usual", "performer.edges", "performer.lag_odds")


def with_more_parts(model: Music, source: Music) -> dict[str, Tensor]:
    """The weights of `source` for a `model` that has its parts and others.

    Only the first and last layers know of parts. The new ones start unheard, so the old ones play
    as they did. The counts of pitches and velocities are left for the run to take again. A composer
    that gains a tune to write starts on that from nothing.
    """
    new, old = model.denoiser, source.denoiser
    assert isinstance(new, PartsDenoiser)
    assert isinstance(old, PartsDenoiser)
    assert model.performer
    assert source.performer
    if not isinstance(old.network, RollMixer):
        raise UserError(
            "Only a model whose network is the mixer can gain parts. Leave data.parts out; or "
            "train a new model without train.init."
        )
    ours, theirs = ([folded(part.name) for part in m.ensemble.parts] for m in (model, source))
    inputs = new.input_names(ours), old.input_names(theirs)
    outputs = new.output_names(ours), old.output_names(theirs)
    of_notes = model.performer.input_names(ours), source.performer.input_names(theirs)
    axes = {
        "denoiser.network.stem.weight": (1, *inputs),
        "denoiser.network.out.weight": (0, *outputs),
        "denoiser.network.out.bias": (0, *outputs),
        "performer.network.0.weight": (1, *of_notes),
    }
    fresh, weights = model.state_dict(), dict(source.state_dict())
    moved = {key: _moved(weights[key], *names) for key, names in axes.items()}
    kept = {key: weights.get(key, own) for key, own in fresh.items()}
    return kept | moved | {key: fresh[key] for key in _COUNTED}


def _moved(weight: Tensor, axis: int, new: Sequence[Hashable], old: Sequence[Hashable]) -> Tensor:
    """`weight`, with its slices along `axis` rearranged by name. New names get zeros."""
    by_name = dict(zip(old, weight.unbind(axis), strict=True))
    zeros = 0 * weight.select(axis, 0)
    return torch.stack([by_name.get(name, zeros) for name in new], axis)
