"""Scores of models of music."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from impasto.core.nested import to_device
from impasto.core.seeds import Noise
from impasto.data.midi.batches import planes_of
from impasto.data.midi.rolls import Notes, Roll, from_planes
from impasto.evaluation.evaluator import Evaluator, Measure, batches_of
from impasto.evaluation.scores import Scores
from impasto.models.music import metrics

_USUAL_SAMPLES = 96
_MOST_REAL = 2000
_OVERLAPS = ("pitch_overlap", "duration_overlap", "density_overlap")


class MusicEvaluator(Evaluator):
    higher_is_better = (*_OVERLAPS, "velocity_overlap", "onsets_in_chord")
    neither_is_better = ("cells_on",)

    def offers(self) -> Mapping[tuple[str, ...], Measure]:
        names = ["cells_on"]
        if "chords" in self.model.ensemble.conditions:
            names.append("onsets_in_chord")
        names += ["sustains_without_onset", *_OVERLAPS]
        for part in self.model.spec.roll.parts:
            names += metrics.histograms_of(part)
        return {tuple(names): self._rolls}

    def _rolls(self, scores: Scores) -> None:
        """Draw a window for each real one, on its conditions but for the rhythm, and score both."""
        model, device = self.model, self.model.device
        sampling = model.sampling(**self.options)
        batches = list(batches_of(self.held_out, self.samples or _USUAL_SAMPLES))
        drawn = []
        done = 0
        for batch in batches:
            rows = range(done, done + len(batch["roll"]))
            done = rows.stop
            noise = Noise(self.seed, "eval", rows=rows, total=done, device=device, portable=True)
            drawn.append(model.like(to_device(batch, device), noise, sampling).cpu())
        tones = torch.cat([b["chords"] for b in batches]).numpy()[..., 12:24] > 0
        everything = list(map(planes_of, batches_of(self.held_out, _MOST_REAL)))
        all_rolls, all_notes = self._merged(everything), self._notes(everything)

        def measures(planes: Sequence[Tensor]) -> dict[str, float]:
            rolls = self._merged(planes)
            overlaps = metrics.overlaps(rolls, all_rolls, model.bar).values()
            return {
                "cells_on": metrics.cells_on(rolls),
                "onsets_in_chord": metrics.onsets_in_chord(rolls, tones, model.pitches.start),
                "sustains_without_onset": metrics.sustains_without_onset(rolls),
                **dict(zip(_OVERLAPS, overlaps, strict=True)),
                **metrics.of_parts(self._notes(planes), all_notes, model.spec.roll.parts),
            }

        theirs = measures(list(map(planes_of, batches)))
        for name, value in measures(drawn).items():
            scores.add(name, value, done, of_real_music=theirs[name])
        if done < 30:
            scores.warnings.append(f"The sample is small: figures from {done} windows are rough.")

    def _merged(self, batches: Sequence[Tensor]) -> Roll:
        return self.model.ensemble.merged(torch.cat(list(batches))[:, :2]).numpy() > 0

    def _notes(self, batches: Sequence[Tensor]) -> Notes:
        windows = (planes for batch in batches for planes in batch.numpy())
        return np.vstack([from_planes(planes, self.model.pitches) for planes in windows])
