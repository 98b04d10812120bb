"""Tunes for single windows of real music, as previews and scores draw them."""

from dataclasses import replace

import torch
from torch import Tensor

from impasto.core.seeds import Noise
from impasto.data.midi.chords import from_vectors
from impasto.models.music.canvas import Canvas
from impasto.models.music.composer.leading import lead_for
from impasto.models.music.composer.network import Composer
from impasto.models.music.context import Context
from impasto.models.music.ensemble import Ensemble
from impasto.models.music.request import Request


def with_tunes(
    composer: Composer, ensemble: Ensemble, context: Context, chords: Tensor, noise: Noise
) -> Context:
    """The context, in which each window has a new tune over its `chords` (B, T, 36)."""
    lead = ensemble.columns([ensemble.lead])
    known = torch.zeros(context.known.shape)
    seeds = (noise.uniform() * 2**24).long().tolist()
    for row, number in enumerate(context.metre.tolist()):
        metre = ensemble.metres[number]
        steps = ensemble.span(metre)
        silence = torch.zeros(4, steps, ensemble.width, dtype=torch.int8)
        plays = torch.zeros(steps, len(ensemble.parts))
        canvas = Canvas(silence, lead.expand(steps, -1), plays, wants_tune=True)
        lines = {"chords": torch.from_numpy(from_vectors(chords[row].cpu().numpy()))}
        request = Request(ensemble, metre, laid_out=lines)
        known[row, :, :steps] = lead_for(composer, canvas, request, seeds[row]).planes[:2]
    is_known = context.is_known | lead.to(context.is_known.device)
    return replace(context, known=known.to(context.known), is_known=is_known)
