"""Opening a plan's data, and building its recipe."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import torch

from impasto.core.notices import muted
from impasto.core.recipe import Recipe
from impasto.core.seeds import CPU, forked, reseed
from impasto.data.kind import TrainingData
from impasto.engine.callbacks import Evaluation
from impasto.engine.checkpoints import Checkpoints
from impasto.planning import finetuning, tokenizers
from impasto.planning.config import recipe_class
from impasto.planning.job import Job
from impasto.planning.plan import Plan
from impasto.planning.survey import data_request
from impasto.runs.scores import keep_scores
from impasto.training.evaluation import evaluation_in_training
from impasto.training.tokenized import tokenized


def build(
    job: Job, plan: Plan, device: torch.device, *, announces_data: bool = True
) -> tuple[Recipe, TrainingData, Evaluation | None]:
    """Open the data and build the recipe. It is slow on a machine that has no cache yet."""
    config, spec, train = plan.config, plan.data.spec, plan.config.shared.train
    with nullcontext() if announces_data else muted():
        data = plan.data.open(data_request(config, plan.roots, job.dataset))
    is_at_start = plan.is_new or not Checkpoints(job.out).steps()
    with forked():
        reseed(CPU, train.seed, "weights")
        recipe = recipe_class(config.recipe)(config.of_recipe, spec)
        if train.init is not None and is_at_start:
            finetuning.start_from(recipe, train.init, trust_code=job.trust_code)
        reseed(CPU, train.seed, "text")
        plan.data.start(recipe, data)
    batches = data
    if spec.tokenizer is not None and not (job.stage and job.stage.untrained):
        tokenizer = tokenizers.load_into(
            recipe.model,
            spec.tokenizer,
            config,
            job.out,
            is_new=plan.is_new,
            trust_code=job.trust_code,
        )
        tokenizer.to(device)
        if is_at_start:
            recipe.meet_tokenizer(data.train)
        if not recipe.needs_pixels:
            batches = tokenized(data, tokenizer)
    batches = replace(
        batches,
        train=recipe.encoded(batches.train, device, trains=True),
        validation=batches.validation and recipe.encoded(batches.validation, device, trains=False),
    )
    settings, keep = config.shared.evaluation, partial(keep_scores, job.out)
    return recipe, batches, evaluation_in_training(recipe.model, data, settings, keep, device)
