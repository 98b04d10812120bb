"""Default network and training settings of music, for the budget."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

from impasto.core.choices import Choices, TypeName, setting
from impasto.core.schedules import Cosine
from impasto.core.settings import Choice
from impasto.core.specs import Budget
from impasto.models.music.composer.network import Composer
from impasto.models.music.mixer import RollMixer
from impasto.nn.processes import Flow
from impasto.nn.unet import UNet
from impasto.sizing.defaults import Defaults, Key
from impasto.sizing.optimizers import Optimizer, muon
from impasto.sizing.rule import Ladder


class Size(NamedTuple):
    width: int
    blocks: int
    batch: int
    lr: float


SIZES = Ladder(
    {
        #         width blocks batch      lr
        0:    Size(  32,     3,    8,   1e-2),  # minutes on a laptop
        3e13: Size(  48,     6,    8,   5e-3),
        2e14: Size(  64,     8,   16,   3e-3),  # an hour on a laptop
        5e15: Size( 192,    12,   32, 1.5e-3),  # minutes on a GPU
        1e18: Size( 384,    16,   64,   6e-4),  # a day on a GPU
    },
    growing=("width", "blocks", "batch", "lr"),
)  # fmt: skip
# Rolls are sparse, so their notes are decided at less noise than a picture's layout is.
PROCESS = Choice("flow", Flow, Flow(shift=0.6))
SMALL_NETWORKS = Optimizer("adam", 3e-3, Choice("cosine", Cosine, Cosine()), clip_norm=1.0)
"""The optimizer of the performer, and of the encoders of conditions."""
COMPOSER = replace(SMALL_NETWORKS, type="adamw", weight_decay=0.3)
"""A corpus has few tunes. So strong a decay keeps a long run from learning them by heart."""
DROPOUT_WITH_PARTS = 0.35
"""Continuing a file, or playing to a melody, is often done with no chords."""


class MusicChoices(Choices):
    parts: Any = setting("data.parts", "auto")
    """The switch: none gives one roll for all notes, and any other value a model with parts."""
    network: TypeName = setting("model.network")
    form: Any = setting("model.conditioner.form", "channels")
    composer: Any = setting("model.composer", "auto")


@dataclass(frozen=True, kw_only=True)
class MusicDefaults(Defaults):
    network: Annotated[Choice, Key("model.network")]
    process: Annotated[Choice, Key("model.process")] = PROCESS
    dropout: Annotated[float | None, Key("model.conditioner.dropout")] = None
    composer: Annotated[Composer.Config | None, Key("model.composer")] = None


def music(budget: Budget, choices: MusicChoices) -> MusicDefaults:
    size = SIZES.at(budget)
    has_parts = choices.parts not in ("none", None)
    optimizers = {"main": muon(size.lr, is_small=size.width < 128, momentum=0.9)}
    if choices.form == "attention":
        optimizers["encoders"] = SMALL_NETWORKS
    if has_parts:
        optimizers["performer"] = SMALL_NETWORKS
    composes = has_parts and choices.composer is not None
    if composes:
        optimizers["composer"] = COMPOSER
    return MusicDefaults(
        composer=Composer.Config(width=min(2 * size.width, 256)) if composes else None,
        network=_network(size, choices),
        dropout=DROPOUT_WITH_PARTS if has_parts else None,
        optimizers=optimizers,
        batch_size=size.batch,
        micro_batch_size=32,
    )


def _network(size: Size, choices: MusicChoices) -> Choice:
    """The mixer, unless the user names the U-Net or a condition that only it can attend to."""
    attends = choices.form in ("attention", "raw")
    if not attends and choices.network != "unet":
        return Choice("mixer", RollMixer, RollMixer.Config(width=size.width, blocks=size.blocks))
    unet = UNet.Config(
        width=min(128, size.width),
        multipliers=(1, 2, 2),
        heads=2,
        attention_levels=(1, 2) if attends else (),
    )
    return Choice("unet", UNet, unet)
