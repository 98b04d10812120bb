"""Scores of models of music."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import torch

from impasto.core.nested import to_device
from impasto.core.seeds import Noise
from impasto.data.midi.rolls import Roll
from impasto.evaluation.evaluator import Evaluator, Measure, Scores, batches_of
from impasto.models.music import metrics

_USUAL_SAMPLES = 96
_OVERLAPS = ("pitch_overlap", "duration_overlap", "density_overlap")


class MusicEvaluator(Evaluator):
    higher_is_better = (*_OVERLAPS, "onsets_in_chord")
    neither_is_better = ("cells_on",)

    def offers(self) -> Mapping[tuple[str, ...], Measure]:
        chords = ["onsets_in_chord"] * ("chords" in self.model.conditioner.given)
        return {("cells_on", *chords, "sustains_without_onset", *_OVERLAPS): self._rolls}

    def _rolls(self, scores: Scores) -> None:
        """A window for each real one, on its conditions but for the rhythm, with nothing forced."""
        model, device, drawn, done = self.model, self.model.device, [], 0
        batches = list(batches_of(self.held_out, self.samples or _USUAL_SAMPLES))
        for batch in batches:
            fields = {k: v for k, v in model.conditioner.read(batch).items() if k != "rhythm"}
            rows = range(done, done := done + len(batch["roll"]))
            noise = Noise(self.seed, "eval", rows=rows, total=done, device=device, portable=True)
            fresh = partial(noise.normal, *model.spec.shape)
            drawn.append(model.draw(fresh, to_device(fields, model.device), model.sampling()).cpu())
        real = torch.cat([b["roll"] for b in batches]).numpy() > 0
        tones = torch.cat([b["chords"] for b in batches]).numpy()[..., 12:24] > 0
        everything = np.vstack([b["roll"].numpy() > 0 for b in batches_of(self.held_out, 2000)])

        def measures(rolls: Roll) -> dict[str, float]:
            overlaps = metrics.overlaps(rolls, everything, model.bar).values()
            return {
                "cells_on": metrics.cells_on(rolls),
                "onsets_in_chord": metrics.onsets_in_chord(rolls, tones, model.pitches.start),
                "sustains_without_onset": metrics.sustains_without_onset(rolls),
                **dict(zip(_OVERLAPS, overlaps, strict=True)),
            }

        theirs = measures(real)
        for name, value in measures(torch.cat(drawn).numpy() > 0).items():
            scores.add(name, value, done, of_real_music=theirs[name])
        if done < 30:
            scores.warnings.append(f"The sample is small: figures from {done} windows are rough.")
