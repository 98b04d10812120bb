"""Whether a job goes on with the run in its folder or plans a new one, and the plan of a resume."""

import torch

from impasto.core.errors import UserError
from impasto.core.settings import Tree
from impasto.engine.checkpoints import Checkpoints
from impasto.planning import tokenizers
from impasto.planning.changes import changed_config
from impasto.planning.completion import preliminary
from impasto.planning.config import layered, parse_config, recipe_class
from impasto.planning.job import Job
from impasto.planning.plan import Plan, plan_new, plan_new_stage
from impasto.planning.stages import Stages
from impasto.planning.survey import data_request
from impasto.runs import code, folder, record
from impasto.storage import trust
from impasto.storage.outputs import require_free


def plan_job(job: Job, device: torch.device, processes: int) -> Plan | Stages:
    """Resume the run in `job.out` if it has begun, and otherwise plan a new one."""
    if _resumes(job):
        return plan_resume(job)
    if stages := _stages_under_way(job):
        _require_trust(job)
        preliminary(stages.recipe, stages.overrides)
        return stages
    _require_room(job)
    return plan_new(job, device, processes)


def plan_stage(job: Job, device: torch.device, processes: int) -> Plan:
    """Resume or plan one stage of a run in two stages."""
    if _resumes(job):
        return plan_resume(job)
    _require_room(job)
    return plan_new_stage(job, device, processes)


def _resumes(job: Job) -> bool:
    """With nothing to lose yet, `train` plans afresh. `resume` never does."""
    return folder.is_run(job.out) and (job.recipe is None or folder.has_progress(job.out))


def _require_room(job: Job) -> None:
    if not folder.is_claimed(job.out):
        require_free(job.out, "That is no run of impasto. Choose a new --out.")


def _require_trust(job: Job) -> None:
    if not job.trust_code:
        trust.require_trusted_run(
            job.out, record.settings_in(job.out), named=(job.recipe, job.overrides)
        )


def plan_resume(job: Job) -> Plan:
    """Apply any changed settings to the stored ones, and get back the run's own data."""
    recipe, tree = folder.read_config(job.out)
    if job.recipe not in (None, recipe):
        raise UserError(f"{job.out} holds a run of {recipe}, not {job.recipe}. Choose a new --out.")
    if not Checkpoints(job.out).steps() and folder.has_progress(job.out):
        raise UserError(
            f"{job.out} has no checkpoints left, so it cannot resume. To train its model further, "
            f"start a new run with train.init={job.out}."
        )
    _require_trust(job)
    overrides = layered(job.overrides, recipe_class(recipe).pinned(layered(tree, job.overrides)))
    config, changes = changed_config(parse_config(recipe, tree), overrides)
    code.require_unchanged(job.out, {"recipe": recipe, **config.tree()})
    stored = folder.read_stored_data(job.out)
    names = tree.get("tokenizer"), getattr(config.of_recipe, "tokenizer", None)
    tokenizers.check_on_resume(stored.spec.tokenizer, *names, job.trust_code)
    roots = job.roots or stored.roots
    data = config.kind.reopen(data_request(config, roots, job.dataset), stored)
    return Plan(config, data, roots, is_new=False, changes=tuple(changes))


def _stages_under_way(job: Job) -> Stages | None:
    """The stages of a run whose first has begun and whose second has not, with any changes."""
    stored = Stages.read(job.out)
    if stored is None:
        return None
    if job.recipe is not None and not folder.has_progress(job.out / stored.first):
        return None
    if job.recipe not in (None, stored.recipe):
        raise UserError(
            f"{job.out} holds a run of {stored.recipe}, not {job.recipe}. Choose a new --out."
        )
    if "tokenizer" in job.overrides:
        raise UserError(
            f"{job.out} is training an {stored.first} of its own, so its tokenizer cannot change. "
            "Leave tokenizer out to resume; to train with it, choose a new --out."
        )
    changes = {
        "overrides": layered(stored.overrides, job.overrides),
        "roots": job.roots or stored.roots,
    }
    return stored.model_copy(update=changes)


def stored_settings(job: Job) -> Tree:
    """Read the settings and the recipe of the run in `job.out`, if any, without checking them."""
    if folder.is_run(job.out):
        recipe, settings = folder.read_config(job.out)
        return settings | {"recipe": recipe}
    if stages := Stages.read(job.out):
        return stages.overrides | {"recipe": stages.recipe}
    return {}
