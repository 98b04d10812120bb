"""Scores of models of music."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import torch
from torch import Tensor

from impasto.core.batches import Batches
from impasto.core.nested import to_device
from impasto.core.seeds import Noise, derive_seed
from impasto.data.midi.batches import PartRolls, planes_of
from impasto.data.midi.rolls import LENGTH, PART, Notes, Roll, from_planes, top_line, within
from impasto.evaluation.evaluator import Evaluator, Measure, batches_of
from impasto.evaluation.scores import Scores
from impasto.models.music import metrics, tune_measures
from impasto.models.music.corpus_songs import Song, songs_of
from impasto.models.music.tune_measures import Tune

_USUAL_SAMPLES = 96
_MOST_REAL = 2000
_USUAL_PIECES, _MOST_PIECES = 24, 200
_OVERLAPS = ("pitch_overlap", "duration_overlap", "density_overlap")


class MusicEvaluator(Evaluator):
    higher_is_better = (*_OVERLAPS, "velocity_overlap", "onsets_in_chord")
    neither_is_better = ("cells_on", *tune_measures.NAMES)

    def offers(self) -> Mapping[tuple[str, ...], Measure]:
        names = ["cells_on"]
        if "chords" in self.model.ensemble.conditions:
            names.append("onsets_in_chord")
        names += ["sustains_without_onset", *_OVERLAPS]
        for part in self.model.spec.roll.parts:
            names += metrics.histograms_of(part)
        offered: dict[tuple[str, ...], Measure] = {tuple(names): self._rolls}
        if self._knows_songs(self.held_out):
            copied = ["tune_copied"] * self._knows_songs(self.train)
            offered[(*tune_measures.NAMES, *copied)] = self._tunes
        return offered

    def _knows_songs(self, data: Batches | None) -> bool:
        has_ends = isinstance(data, PartRolls) and data.corpus.ends is not None
        return has_ends and self.model.ensemble.has_tune

    def _songs(self, data: Any) -> list[Song]:
        songs = songs_of(data.corpus, data.starts, self.model.ensemble)
        return [song for song in songs if len(song.tune)]

    def _tunes(self, scores: Scores) -> None:
        """Write pieces over the chords to which held-out tunes begin, and measure both tunes."""
        model, songs = self.model, self._songs(self.held_out)
        ensemble, real, ours = model.ensemble, [], []
        for song in songs:
            steps, metre = song.first_sung(tune_measures.BARS)
            last = int(song.tune[-1, LENGTH])
            real.append(Tune(within(song.tune, steps), int(metre.steps), last))
        count = min(self.samples or _USUAL_PIECES, _MOST_PIECES) if songs else 0
        for number, song in zip(range(count), cycle(songs)):
            steps, metre = song.first_sung(tune_measures.BARS)
            wishes = {"bars": tune_measures.BARS, "metre": str(metre), **self.options}
            if "chords" in ensemble.conditions:
                wishes["chords"] = song.chords[steps.start : steps.stop]
            if model.composer:  # the other parts have no say in its tune
                wishes["track"] = ensemble.parts[ensemble.lead].name
            (piece,) = model.pieces(1, seed=derive_seed(self.seed, number), **wishes)
            tune = top_line(piece.notes[piece.notes[:, PART] == ensemble.lead])
            ours.append(Tune.of(tune, int(metre.steps)))
        found, theirs = tune_measures.measures(ours), tune_measures.measures(real)
        if found and theirs and self._knows_songs(self.train):
            known = [song.tune for song in self._songs(self.train)]
            found["tune_copied"] = tune_measures.copied([tune.notes for tune in ours], known)
            theirs["tune_copied"] = tune_measures.copied([song.tune for song in songs], known)
        for name in found if theirs else ():
            scores.add(name, found[name], count, of_real_music=theirs[name])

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
            return {
                "cells_on": metrics.cells_on(rolls),
                "onsets_in_chord": metrics.onsets_in_chord(rolls, tones, model.pitches.start),
                "sustains_without_onset": metrics.sustains_without_onset(rolls),
                **metrics.overlaps(rolls, all_rolls, model.bar),
                **metrics.of_parts(self._notes(planes), all_notes, model.spec.roll.parts),
            }

        theirs = measures(list(map(planes_of, batches)))
        for name, value in measures(drawn).items():
            scores.add(name, value, done, of_real_music=theirs[name])
        if done < 30:
            scores.warn_of_small_sample(f"figures from {done} windows are rough.")

    def _merged(self, batches: Sequence[Tensor]) -> Roll:
        return self.model.ensemble.merged(torch.cat(list(batches))[:, :2]).numpy() > 0

    def _notes(self, batches: Sequence[Tensor]) -> Notes:
        windows = (planes for batch in batches for planes in batch.numpy())
        return np.vstack([from_planes(planes, self.model.pitches) for planes in windows])
