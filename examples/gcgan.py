"""A translation method of one's own: GcGAN (Fu et al. 2019).

In place of a way back, it asks that translating a picture upside down gives the same result,
upside down. That takes one generator, where CycleGAN has two.

impasto train examples/gcgan.py:GcGan photos/blue photos/tulips --out runs/gcgan train.minutes=1
impasto translate runs/gcgan photo.jpg --out translated
"""

from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import l1_loss

from impasto import DataSpec, Step, Translation, Translator

Named = dict[str, Tensor]


class GcGan(Translation):
    """Image to image without pairs, held to its input by a symmetry."""

    class Config(Translation.Config):
        geometry: NonNegativeFloat = 4.0
        """Weight of the difference between the two translations."""
        identity: NonNegativeFloat = 1.0
        """Weight of the change to a picture that is in B already."""

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec, Translator(config.model, spec))
        self.add_discriminator("upright", sees="b")
        self.add_discriminator("turned", sees="b")

    def generate(self, a: Tensor, b: Tensor, step: Step) -> Named:
        fake, turned, same = self.together(self.model.a_to_b, a, a.flip(2), self.like("a", b))
        return {"fake_b": fake, "turned": turned, "same_b": same}

    def generator_losses(self, results: Named, step: Step) -> Named:
        fake, turned = results["fake_b"], results["turned"]
        return {
            "adversarial": self.generator_gan_loss("upright", fake, step),
            "adversarial_turned": self.generator_gan_loss("turned", turned, step),
            "geometry": self.config.geometry * l1_loss(fake, turned.flip(2)),
            "identity": self.config.identity * l1_loss(results["same_b"], results["b"]),
        }

    def discriminator_losses(self, results: Named, step: Step) -> Named:
        upright = self.discriminator_gan_loss("upright", results["b"], results["fake_b"], step)
        return upright | self.discriminator_gan_loss(
            "turned", results["b"].flip(2), results["turned"], step
        )

    def pictures(self, results: Named) -> dict[str, Named]:
        rows = self.usual_rows(results, "a", "b")
        return {"a_to_b": rows | {"result, turned back": results["turned"].flip(2)}}
