"""The default networks for half an hour on a GPU, and the cost of a step of theirs."""

from collections import Counter
from typing import NamedTuple

import torch
from simulated_device import DEVICE

from impasto.core.settings import nest
from impasto.core.specs import Budget, DataSpec, latent_shape
from impasto.data.pairs.spec import Domains, PairSpec
from impasto.engine.distributed.parallel import World
from impasto.engine.learner import Learner
from impasto.engine.starting import compile_networks
from impasto.planning.completion import complete
from impasto.planning.config import recipe_class
from impasto.planning.hardware import NOMINAL_FLOPS

# The minutes of each: just too few to repay compiling, or a stage's share of thirty.
MINUTES = {"gan": 29, "autoencoder": 8, "diffusion": 22, "cyclegan": 29}
SIDE, ITEMS = 512, 5000


class StepCost(NamedTuple):
    launches: int
    traffic: Counter


def built(name, backbone):
    """A recipe, its settings, and the shapes of the floats in its batches."""
    spec = DataSpec(channels=3, height=SIDE, width=SIDE)
    settings = {"train.precision": "bf16"}
    if name == "diffusion":
        coder = built("autoencoder", backbone)[0].model
        spec = spec.model_copy(update={"tokenizer": coder.described()})
        settings["model.augmentation"] = 0
    else:
        settings["critic.backbone"] = str(backbone)
    if name == "cyclegan":
        spec = PairSpec(**dict(spec), domains=Domains(channels_b=3, paired=False))
    budget = Budget(NOMINAL_FLOPS["cuda"] * 60 * MINUTES[name], "cuda", ITEMS)
    config = complete(name, nest(settings), spec, budget, torch.device("cpu"))
    recipe = recipe_class(name)(config.of_recipe, spec)
    shapes = {"image": spec.shape}
    if name == "gan":
        method = recipe.method
        shapes |= {"sketch": method.shape, "look": [sum(method.critic.pyramid.widths)]}
    elif name == "diffusion":
        shapes = {"latents": latent_shape(spec)}
    elif name == "cyclegan":
        shapes = {"a": spec.shape, "b": spec.shape}
    return recipe, config.shared, shapes


def costs_of_steps(device, recipe, settings, shapes, count):
    """Of a run's first steps, on a `Cuda` without numbers, with the whole batch at once."""
    learner = Learner(recipe, settings, DEVICE, World())
    learner.divide(learner.batch_size)
    train = settings.train.model_copy(update={"compile": "auto"})
    compile_networks(learner, train, 1000, is_resumed=False)
    batch = {k: torch.empty(learner.batch_size, *v, device=DEVICE) for k, v in shapes.items()}
    costs = []
    with learner.training():
        for _ in range(count):
            launches, traffic = device.kernels, device.traffic.copy()
            learner.advance([batch], 1000)
            costs.append(StepCost(device.kernels - launches, device.traffic - traffic))
    return costs
