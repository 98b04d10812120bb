"""Scores of priors: the likelihood of held-out tokens, and those of any generator."""

import math
from collections.abc import Mapping, Sequence

from torch.nn.functional import cross_entropy

from impasto.core.errors import UserError
from impasto.core.nested import to_device
from impasto.evaluation.evaluator import Measure, batches_of, unit
from impasto.evaluation.generators import GeneratorEvaluator
from impasto.evaluation.scores import Scores


class PriorEvaluator(GeneratorEvaluator):
    def offers(self) -> Mapping[tuple[str, ...], Measure]:
        """A prior with an untrained level cannot draw, but its other levels can be scored."""
        bits = ("bits_per_token", *(f"bits_per_token_{n}" for n in range(len(self.model.levels))))
        if self.model.untrained() and not self.in_training:
            return {bits: self._bits}
        return {bits: self._bits, **super().offers()}

    def measure(self, wanted: Sequence[str] = ()) -> Scores:
        if self.model.untrained() and self.uses_backbone(self.chosen(wanted)):
            raise UserError("A prior with an untrained level cannot draw. Ask for bits_per_token.")
        return super().measure(wanted)

    def _bits(self, scores: Scores) -> None:
        model = self.model
        count = 0
        numbers = [n for n in range(len(model.levels)) if n not in model.untrained()]
        nats, tokens_seen = dict.fromkeys(numbers, 0.0), dict.fromkeys(numbers, 0)
        for batch in batches_of(self.held_out, self.samples):
            tokens = to_device(model.tokenizer.encode(unit(batch["image"])), model.device)
            request = to_device(model.request(**self.conditions_of(batch)), model.device)
            vectors = model.coarser_vectors(tokens)
            count += len(tokens[0])
            for n in numbers:
                logits = model.levels[n](tokens[n], vectors[n:], request, None).flatten(0, 2)
                nats[n] += float(cross_entropy(logits, tokens[n].flatten(), reduction="sum"))
                tokens_seen[n] += len(logits)
        overall = sum(nats.values()) / max(1, sum(tokens_seen.values()))
        scores.add("bits_per_token", overall / math.log(2), count)
        for n in numbers:
            uniform = math.log2(model.tokenizer.levels[n].codes)
            bits = nats[n] / tokens_seen[n] / math.log(2)
            scores.add(f"bits_per_token_{n}", bits, count, of_guessing=uniform)
