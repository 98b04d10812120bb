"""The generator's side of training against a pretrained critic."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice

from torch import Tensor, nn

from impasto.core.condition import Condition
from impasto.core.errors import UserError
from impasto.core.recipe import Batch, Loss, Step
from impasto.core.specs import DataSpec
from impasto.models.gan.anchor import Anchor
from impasto.nn.critic.critic import Critic, overshoot_term

_BATCHES_FOR_THE_SCALE = 4


class Projected(nn.Module):
    """The critic, and the anchor that reads its features."""

    def __init__(
        self, critic: Critic, anchor: Anchor.Config | None, noise_width: int, spec: DataSpec
    ) -> None:
        super().__init__()
        self.critic, self.noise_width = critic, noise_width
        self.anchor = None if anchor is None else Anchor(anchor, spec, sum(critic.pyramid.widths))
        if self.anchor and self.anchor.width > noise_width:
            raise UserError(
                f"anchor.layout and anchor.look take {self.anchor.width} numbers of the noise, but "
                f"model.noise_width is {noise_width}. Raise that, or lower those two."
            )

    def survey(self, batches: Iterable[Batch]) -> None:
        self.critic.measure(batch["image"] for batch in islice(batches, _BATCHES_FOR_THE_SCALE))
        if self.anchor:
            self.anchor.measure((batch, self.critic.views(batch["image"])) for batch in batches)

    def scheduled(self, step: int, total: int | None) -> Mapping[str, float]:
        return {"anchor_weight": self.anchor.weight(step, total)} if self.anchor else {}

    def generator_loss(
        self,
        batch: Batch,
        step: Step,
        draw: Callable[[Tensor], Tensor],
        augmented: Callable[[Tensor], Tensor],
        condition: Condition,
    ) -> Loss:
        """`draw` makes images of normal noise. The critic's own update reuses what it sees here."""
        critic, anchor = self.critic, self.anchor
        real, jitter = critic.look(augmented(batch["image"]), step)
        normal = step.noise.normal(self.noise_width)
        images = draw(anchor.described(normal, batch, real) if anchor else normal)
        fake = critic.views(jitter(augmented(images)))
        critic.keep(step, real, fake)
        terms = {"adversarial": critic.adversarial_term(fake, condition)}
        terms["overshoot"] = overshoot_term(images)
        if anchor:
            terms["anchor"] = step.values["anchor_weight"] * anchor.error(images, batch["image"])
        return Loss(terms)
