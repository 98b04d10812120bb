"""Distribution matching distillation (Yin et al. 2024): a student of a few steps.

The teacher knows which way leads to real pictures. A copy of it, the follower, keeps learning to
denoise the student's pictures, and so knows which way leads to those. The difference of the two is
the gradient of the KL divergence between the student's pictures and the teacher's.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from impasto.core.choices import Choices, Overrides, setting
from impasto.core.condition import Condition
from impasto.core.errors import UserError
from impasto.core.phases import Batch, Loss, Phase, Step
from impasto.core.recipe import Recipe
from impasto.core.recipe_monitoring import Sheet
from impasto.core.seeds import Noise
from impasto.core.settings import Settings, Tree, default
from impasto.core.specs import Budget, ConditionKind, DataSpec
from impasto.core.text import WordSettings
from impasto.models.diffusion import sizing
from impasto.models.diffusion.model import Diffusion, Guide
from impasto.models.diffusion.student import RUNGS, Student
from impasto.nn.conditioners import Guided, guidance_scale
from impasto.nn.processes import batched_level
from impasto.nn.samplers import ddim, guided

# At either end of the noise levels, the difference of two estimates is mostly their errors.
_MARGIN = 0.02
# What a step beyond the default gets of the training, as a share of what each earlier one does.
_BEYOND = 0.2
_SAME_AS_TEACHER = ("shape", "condition", "classes")


class _Teacher(Choices):
    conditioner: Guided | None = setting("model.conditioner")
    clip: bool = setting("model.sampling.clip")


class _Denoiser(nn.Module):
    """The parts of a diffusion model that learn, without any tokenizer."""

    def __init__(self, config: Student.Config, spec: DataSpec, guide: Guide | None = None) -> None:
        super().__init__()
        whole = Student(config.model_copy(update={"guide": guide}), spec)
        self.network, self.conditioner, self.guide = whole.network, whole.conditioner, whole.guide
        self.strength = guide.strength if guide else 1.0


class DistillRecipe(Recipe):
    """Teaches a student to draw in one to four passes what a diffusion model draws in forty."""

    class Config(Settings):
        teacher: str | None = None
        """A run or model of diffusion. The new run keeps a copy of it."""
        guidance: NonNegativeFloat = 1.0
        """The teacher's classifier-free guidance, which the student builds in."""
        guide: Guide | None = None
        """The teacher's `model.guide`, which the student builds in too."""
        condition: ConditionKind = "auto"
        """That of the teacher."""
        text: WordSettings = default({})
        model: Student.Config = default({})

    learns_from = "diffusion"
    growing = ("guide",)
    model: Student
    table: Tensor
    """The time, alpha and sigma of each of the student's steps."""
    bounds: Tensor
    """Divides [0, 1] among those steps, by their shares of the training."""

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        self.guidance = config.guidance
        self.guide_network = config.guide and config.guide.network.table()
        self.model = Student(config.model, spec)
        self.teacher = _Denoiser(config.model, spec, config.guide)
        self.follower = _Denoiser(config.model, spec)
        self.rungs = self.model.levels(len(RUNGS))[:-1]
        self.register_buffer("table", torch.tensor(self.rungs), persistent=False)
        shares = torch.where(torch.arange(len(RUNGS)) < config.model.sampling.steps, 1, _BEYOND)
        self.register_buffer("bounds", (shares.cumsum(0) / shares.sum())[:-1], persistent=False)

    @classmethod
    def defaults(cls, spec: DataSpec, budget: Budget, overrides: Overrides) -> Tree:
        return sizing.distill(spec, sizing.StudentChoices.of(overrides)).tree()

    @classmethod
    def inherited(cls, settings: Overrides, spec: DataSpec) -> Tree:
        """Take the teacher's network, process and data, and build its guidance in."""
        teacher = _Teacher.of(settings)
        model = settings["model"] | {"sampling": {"clip": teacher.clip}}
        if "dropout" in model["network"]:  # it would make the student's steps differ from sampling
            model["network"] = model["network"] | {"dropout": 0.0}
        data = settings["data"] | {"fit": spec.fit, "background": spec.background}
        guide = model.pop("guide", None)
        inherited = {"model": model, "guide": guide, "data": data, "condition": spec.condition}
        if teacher.conditioner:
            model["conditioner"] = {"width": teacher.conditioner.width}
            model["unasked"] = teacher.conditioner.dropout
            inherited["guidance"] = teacher.conditioner.guidance
        return inherited

    def start_from(self, source: Any) -> None:
        assert isinstance(source, Diffusion)
        ours, theirs = self.model.spec, source.spec
        if any(getattr(ours, key) != getattr(theirs, key) for key in _SAME_AS_TEACHER):
            raise UserError(
                "A student needs the size, the condition and the classes of its teacher. Name the "
                "teacher's own data, and leave data.size and condition out."
            )
        guidance_scale(source.config.conditioner, self.guidance)
        if self.model.draws_unconditionally and not source.draws_unconditionally:
            raise UserError("The teacher cannot draw without a condition. Leave model.unasked out.")
        if _meaning(self.model.config) != _meaning(source.config):
            raise UserError("A student has its teacher's network and process. Leave them out.")
        for copy in (self.teacher, self.follower):
            copy.network.load_state_dict(source.network.state_dict())
            copy.conditioner.load_state_dict(source.conditioner.state_dict())
        if self.teacher.guide is not None:
            if self.guide_network != (source.config.guide and source.config.guide.network.table()):
                raise UserError("guide.network is the teacher's own. Leave it out.")
            self.teacher.guide.load_state_dict(source.get_submodule("guide").state_dict())

    def weights_from(self, source: Any) -> dict[str, Tensor]:
        return {key: w for key, w in source.state_dict().items() if not key.startswith("guide.")}

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        return {
            "student": [self.model.network, self.model.conditioner],
            "follower": [self.follower],
        }

    def phases(self) -> Sequence[Phase]:
        return [
            Phase("student", self._match, updates="student"),
            Phase("follower", self._follow, updates="follower"),
        ]

    def _match(self, batch: Batch, step: Step) -> Loss:
        """Move the student's pictures towards the teacher's estimate, and from the follower's."""
        model, noise = self.model, step.noise
        withheld = noise.uniform() < model.config.unasked
        drawn = self._draw(model.conditioner.of(batch, withheld), noise)
        step.keep("withheld", withheld)
        step.keep("drawn", drawn)
        with torch.no_grad():
            level = self._level(_MARGIN + (1 - 2 * _MARGIN) * noise.stratified())
            noisy = level.alpha * drawn + level.sigma * noise.normal(*model.shape)
            output = partial(self._output, batch, noisy, level.time)
            real, fake = output(self.teacher, withheld), output(self.follower, withheld)
            if self.guidance != 1:
                real = guided(real, output(self.teacher, torch.ones_like(withheld)), self.guidance)
            real, fake = (model.clipped(model.process.clean(o, noisy, level)) for o in (real, fake))
            # In units of the teacher's own correction, all noise levels count alike.
            unit = (drawn - real).abs().mean((1, 2, 3), keepdim=True).clamp(min=1e-4)
            aim = drawn + (real - fake) / unit
        return Loss({"matching": (drawn - aim).square().mean() / 2})

    def _follow(self, batch: Batch, step: Step) -> Loss:
        """Teach the follower to denoise the student's pictures."""
        process = self.model.process
        drawn = step.kept("drawn")
        level = self._level(step.noise.stratified())
        noise = step.noise.normal(*self.model.shape)
        noisy = level.alpha * drawn + level.sigma * noise
        output = self._output(batch, noisy, level.time, self.follower, step.kept("withheld"))
        error = output - process.target(drawn, noise, level.alpha, level.sigma)
        return Loss({"denoising": (process.weight(level.sigma) * error.square()).mean()})

    def _draw(self, condition: Condition, noise: Noise) -> Tensor:
        """The student's estimate at one of its steps, after it has taken those before it."""
        model = self.model
        stop = (noise.uniform(1) > self.bounds).sum(1)
        x = noise.normal(*model.shape)
        with torch.no_grad():
            denoise = model.denoiser(condition, condition, 1)
            for number, (here, there) in enumerate(pairwise(self.rungs)):
                ahead = ddim(denoise, x, (here, there), lambda: torch.zeros(()))
                x = torch.where(stop[:, None, None, None] > number, ahead, x)
        level = batched_level(*self.table[stop].unbind(1))
        return model.process.clean(model.predict(x, level.time, condition).to(x.dtype), x, level)

    def _level(self, uniform: Tensor) -> Any:
        return batched_level(*self.model.process.draw(uniform))

    def _output(
        self, batch: Batch, noisy: Tensor, time: Tensor, denoiser: _Denoiser, withheld: Tensor
    ) -> Tensor:
        condition = self.model.with_changes(denoiser.conditioner.of(batch, withheld), time)
        output = denoiser.network(noisy, time, condition)
        if denoiser.guide is not None:
            output = guided(output, denoiser.guide(noisy, time, condition), denoiser.strength)
        return output.to(noisy.dtype)

    def preview(self, batch: Batch, step: Step) -> Mapping[str, Sheet]:
        draw = partial(self.model.draw, sampler="ddim", levels=self.model.levels(), guidance=1)
        return {"samples": self.model.sheet(batch, draw)}


def _meaning(config: Diffusion.Config) -> tuple[object, ...]:
    """The settings that decide what a model's weights mean."""
    network = config.network.table() | {"dropout": 0}
    condition_width = config.conditioner.width if config.conditioner else 0
    return network, config.process.table(), condition_width, config.augmentation
