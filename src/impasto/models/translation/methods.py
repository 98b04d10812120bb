"""Which of its methods a run of pix2pix uses, and which settings each of them lacks.

The data decides between a faithful result and a sharp one, unless `weights.adversarial` does. It
also decides whether a sharp one is judged by the pretrained critic, unless `critic` does.
"""

from typing import Literal

from impasto.core.choices import Choices, Switch, TypeName, setting
from impasto.core.errors import UserError, listed
from impasto.data.pairs.spec import PairSpec
from impasto.sizing.critic import has_critic, refuse_beside_a_critic

Method = Literal["faithful", "discriminator", "critic"]


class Networks(Choices):
    """The types that the user has named, so that those are sized too."""

    network: TypeName = setting("model.network")
    discriminator: TypeName = None
    global_discriminator: TypeName = None


class PairedChoices(Networks):
    adversarial: float | None = setting("weights.adversarial")
    critic: Switch = "auto"
    init: object = setting("train.init")

    # These are read only to refuse them where the method has no use for them.
    discriminator_settings: object = setting("discriminator")
    optimizer: object = setting("optimizers.discriminator")
    discriminator_weight: float = setting("weights.discriminator", 0.5)
    discriminator_initialization: object = None
    loss: object = "lsgan"
    pool: float = 0
    augment: object = None
    detail_gain: float = 0
    head_start: float = 0
    perceptual: float = setting("weights.perceptual", 0)


def restores(spec: PairSpec) -> bool:
    """Whether the targets are to be recovered: measurements, or what noise or shrinking took."""
    domains = spec.domains
    return bool(domains.values_b or domains.alike or domains.factor > 1 or domains.input == "noisy")


def method_of(spec: PairSpec, choices: PairedChoices) -> Method:
    """Choose the method, and refuse any setting that only another one has."""
    of_a_discriminator = {
        "discriminator": choices.discriminator_settings is not None,
        "discriminator_initialization": choices.discriminator_initialization is not None,
        "weights.discriminator": choices.discriminator_weight != 0.5,
        "loss": choices.loss != "lsgan",
        "pool": bool(choices.pool),
        "augment": bool(choices.augment),
        "detail_gain": bool(choices.detail_gain),
    }
    is_faithful = restores(spec) if choices.adversarial is None else choices.adversarial == 0
    if is_faithful:
        of_any_judge = {
            "critic": choices.critic == "on",
            "optimizers.discriminator": choices.optimizer is not None,
            "head_start": bool(choices.head_start),
            "weights.perceptual": bool(choices.perceptual),
        }
        keys = [key for key, is_set in (of_a_discriminator | of_any_judge).items() if is_set]
        if keys:
            raise UserError(
                f"This run learns from the pixels alone, so it has no use for {listed(keys)}. "
                "Leave that out; or set weights.adversarial=1, for a sharper and less faithful "
                "result."
            )
        return "faithful"
    # Only a restoration of ordinary pictures is what the pretrained critic knows.
    suits_critic = restores(spec) and not spec.values_of("b")
    if choices.critic == "on" or (suits_critic and has_critic(choices.critic, spec)):
        refuse_beside_a_critic(of_a_discriminator)
        return "critic"
    return "discriminator"
