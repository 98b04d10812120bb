"""Which method a translator's run uses, and which settings each of them lacks.

The data decides whether the pretrained critic judges, unless `critic` does. For pix2pix it also
decides between a faithful result and a sharp one, unless `weights.adversarial` does.
"""

from typing import Literal

from impasto.core.choices import Choices, Switch, TypeName, setting
from impasto.core.errors import UserError, listed
from impasto.data.pairs.spec import PairSpec
from impasto.sizing.critic import has_critic, refuse_beside_a_critic

Method = Literal["faithful", "discriminator", "critic"]


class UnpairedChoices(Choices):
    # The types that the user has named, so that those are sized too.
    network: TypeName = setting("model.network")
    discriminator: TypeName = None
    global_discriminator: TypeName = None

    critic: Switch = "auto"
    adversarial: float | None = setting("weights.adversarial")

    discriminator_settings: object = setting("discriminator")
    discriminator_weight: float = setting("weights.discriminator", 0.5)
    discriminator_initialization: object = None
    loss: object = "lsgan"
    pool: float = 0
    augment: object = None

    def of_a_discriminator(self) -> dict[str, bool]:
        """For each setting that only a discriminator from scratch has, whether it is set."""
        return {
            "discriminator": self.discriminator_settings is not None,
            "discriminator_initialization": self.discriminator_initialization is not None,
            "weights.discriminator": self.discriminator_weight != 0.5,
            "loss": self.loss != "lsgan",
            "pool": bool(self.pool),
            "augment": bool(self.augment),
        }


class PairedChoices(UnpairedChoices):
    init: object = setting("train.init")
    optimizer: object = setting("optimizers.discriminator")
    detail_gain: float = 0
    head_start: float = 0
    perceptual: float = setting("weights.perceptual", 0)

    def of_a_discriminator(self) -> dict[str, bool]:
        return super().of_a_discriminator() | {"detail_gain": bool(self.detail_gain)}


def removes_noise(spec: PairSpec) -> bool:
    """Whether the inputs are noisy pictures, or were made so from the targets."""
    return spec.kind == "noisy" or spec.domains.input == "noisy"


def restores(spec: PairSpec) -> bool:
    """Whether the targets are to be recovered: measurements, or what noise or shrinking took."""
    domains = spec.domains
    return bool(domains.values_b or domains.alike or domains.factor > 1 or removes_noise(spec))


def learns_from_critic(spec: PairSpec, choices: UnpairedChoices) -> bool:
    """Decide, and refuse a discriminator's settings beside the critic."""
    if not has_critic(choices.critic, spec) or (spec.is_measured and choices.critic == "auto"):
        return False
    refuse_beside_a_critic(choices.of_a_discriminator())
    return True


def method_of(spec: PairSpec, choices: PairedChoices) -> Method:
    """Choose the method of pix2pix, and refuse any setting that only another one has."""
    is_faithful = restores(spec) if choices.adversarial is None else choices.adversarial == 0
    if not is_faithful:
        return "critic" if learns_from_critic(spec, choices) else "discriminator"
    of_any_judge = choices.of_a_discriminator() | {
        "critic": choices.critic == "on",
        "optimizers.discriminator": choices.optimizer is not None,
        "head_start": bool(choices.head_start),
        "weights.perceptual": bool(choices.perceptual),
    }
    if keys := [key for key, is_set in of_any_judge.items() if is_set]:
        raise UserError(
            f"This run learns from the pixels alone, so it has no use for {listed(keys)}. "
            "Leave that out; or set weights.adversarial=1, for a sharper and less faithful result."
        )
    return "faithful"
