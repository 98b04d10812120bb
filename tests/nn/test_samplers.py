"""Processes and samplers against closed forms.

Gaussian data has an exact denoiser, and its probability-flow ODE has an exact solution.
"""

import math

import pytest
import torch

from impasto import UserError
from impasto.nn.processes import CLEAN, Ddpm, Flow
from impasto.nn.samplers import SAMPLERS, ddim, ddim_step, multistep, repaint

MEAN, STD = 0.7, 0.4
PROCESSES = [
    Flow(),
    Flow(shift=2, prediction="v"),
    Ddpm(),
    Ddpm(schedule="linear", prediction="eps"),
    Ddpm(schedule="scaled_linear", prediction="x0"),
]


def spread(level):
    return math.hypot(level.alpha * STD, level.sigma)


def exact_denoiser(x, level):
    return MEAN + level.alpha * STD**2 / spread(level) ** 2 * (x - level.alpha * MEAN)


def normal(*shape):
    generator = torch.Generator().manual_seed(0)
    return lambda: torch.randn(shape, generator=generator, dtype=torch.float64)


@pytest.mark.slow(but=["process0-*", "process2-ddpm"])
@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("process", PROCESSES)
def test_the_exact_denoiser_gives_the_data_distribution(process, sampler):
    fresh = normal(20_000)
    levels = process.levels(500)
    start = levels[0].alpha * MEAN + spread(levels[0]) * fresh()
    samples = SAMPLERS[sampler](exact_denoiser, start, levels, fresh)
    assert (samples.mean().item(), samples.std().item()) == pytest.approx((MEAN, STD), abs=0.012)


@pytest.mark.parametrize(("sampler", "order"), [(ddim, 1), (multistep, 2)])
@pytest.mark.parametrize("process", [Flow(), Ddpm()])
def test_the_error_falls_at_the_order_of_the_method(process, sampler, order):
    def error(steps):
        levels, z = process.levels(steps), normal(100)()
        start = levels[0].alpha * MEAN + spread(levels[0]) * z
        return (sampler(exact_denoiser, start, levels, None) - (MEAN + STD * z)).abs().max()

    measured = math.log2(error(20) / error(40))
    assert order - 0.2 < measured < order + 1.3 * (order - 1) + 0.2


def test_an_ancestral_step_is_the_posterior_of_ho_et_al():
    """Their equation 7."""
    levels = Ddpm(schedule="linear").levels(1000)
    here, there = levels[600], levels[601]
    beta = torch.linspace(1e-4, 0.02, 1000, dtype=torch.float64)[int(here.time)].item()
    x, clean = torch.tensor(0.3), torch.tensor(-0.8)
    mean = (there.alpha * beta * clean + math.sqrt(1 - beta) * there.sigma**2 * x) / here.sigma**2
    std = math.sqrt(beta) * there.sigma / here.sigma
    for z in (0.0, 1.0):
        step = ddim_step(x, clean, here, there, 1.0, lambda z=z: z)
        assert step.item() == pytest.approx(mean.item() + std * z, abs=1e-5)


@pytest.mark.parametrize("process", PROCESSES)
def test_the_training_target_stands_for_the_clean_image(process):
    fresh = normal(5)
    clean, noise = fresh(), fresh()
    for level in process.levels(7)[:-1]:
        target = process.target(clean, noise, level.alpha, level.sigma)
        noisy = level.alpha * clean + level.sigma * noise
        torch.testing.assert_close(process.clean(target, noisy, level), clean, atol=1e-4, rtol=0)


@pytest.mark.parametrize("steps", [1, 3, 501, 1000])
def test_any_number_of_steps_starts_at_the_noisiest_level(steps):
    *levels, last = Ddpm().levels(steps)
    times = [level.time for level in levels]
    assert (len(set(times)), times[0], last) == (steps, 999, CLEAN)
    assert times == sorted(times, reverse=True)
    assert times[-1] >= 0


def test_more_steps_than_levels_are_refused():
    with pytest.raises(UserError, match="50 or fewer"):
        Ddpm(timesteps=50).levels(51)


def test_the_schedules_have_their_published_values():
    polyffusion = Ddpm(schedule="scaled_linear", betas=(0.00085, 0.012))
    assert polyffusion.levels(1)[0].alpha ** 2 == pytest.approx(0.0047, abs=5e-5)
    assert Ddpm(schedule="linear").levels(1)[0].alpha ** 2 == pytest.approx(4.04e-5, rel=0.01)
    halfway = Ddpm().levels(2)[1]
    assert halfway.alpha == pytest.approx(math.cos(0.508 / 1.008 * math.pi / 2), rel=1e-3)


def test_training_and_sampling_see_the_same_ddpm_levels():
    drawn = Ddpm(timesteps=10).draw(torch.linspace(0.99, 0.01, 10))
    torch.testing.assert_close(
        torch.stack(drawn, 1), torch.tensor(Ddpm(timesteps=10).levels(10)[:-1])
    )


def test_flow_times_are_logit_normal_around_the_shift():
    _, alpha, sigma = Flow(shift=3).draw((torch.arange(9999) + 0.5) / 9999)
    logits = (sigma / alpha).log()
    assert (logits.mean().item(), logits.std().item()) == pytest.approx((math.log(3), 1), abs=0.01)


@pytest.mark.slow(but=["process1"])
@pytest.mark.parametrize("process", [Flow(), Ddpm()])
def test_repainting_approaches_the_conditional_distribution(process):
    """Of two pixels with correlation 0.9, one is 1: the other is N(0.9, 0.19)."""
    covariance = torch.tensor([[1, 0.9], [0.9, 1]], dtype=torch.float64)

    def denoise(x, level):
        noisy = level.alpha**2 * covariance + level.sigma**2 * torch.eye(2)
        return x @ torch.linalg.solve(noisy, level.alpha * covariance)

    def run(repeats):
        fresh, known, redo = normal(4000, 2), torch.ones(2).double(), torch.tensor([False, True])
        levels = process.levels(100)
        return repaint(denoise, fresh(), levels, fresh, known=known, redo=redo, repeats=repeats)

    once, often = run(1), run(20)
    assert (often[:, 0] == 1).all()
    assert often[:, 1].mean().item() == pytest.approx(0.9, abs=0.04)
    assert often[:, 1].var().item() == pytest.approx(0.19, abs=0.04)
    assert once[:, 1].mean() < 0.8


def test_dpm_solver_takes_the_steps_of_diffusers():
    theirs = pytest.importorskip("diffusers").DPMSolverMultistepScheduler(
        timestep_spacing="trailing"
    )
    theirs.set_timesteps(20)
    levels, x = Ddpm(schedule="linear").levels(20), normal(1, 1, 4, 4)().float()
    ours = SAMPLERS["dpm_solver"](exact_denoiser, x, levels, None)
    for time, level in zip(theirs.timesteps, levels, strict=False):
        noise = (x - level.alpha * exact_denoiser(x, level)) / level.sigma
        x = theirs.step(noise, time, x).prev_sample
    torch.testing.assert_close(ours, x, atol=1e-4, rtol=0)
