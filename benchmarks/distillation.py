"""A student of two steps beside its teacher, and beside diffusers' solvers on that teacher.

    python benchmarks/distillation.py DATA... --out FOLDER [--seconds 200] [--exportable DATA...]

Each DATA has train/CLASS and test/CLASS. The default teacher has classes, which no pipeline of
diffusers passes on, so on the `--exportable` data there is a second one, of diffusion/diffusers.
A second call keeps the runs that have finished.
"""

import argparse
import shutil
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from running import DEVICE, side_by_side, table, train
from scoring import Scorer
from torch import Tensor

import impasto

SAMPLES, SEEDS = 200, 3
Draw = Callable[..., Tensor]


def trained(recipe: str, data: Path, run: Path, seconds: float, *more: str) -> impasto.Model:
    if not (done := run.with_suffix(".done")).exists():
        shutil.rmtree(run, ignore_errors=True)
        train(recipe, data, run, seconds, 0, *more)
        done.touch()
    return impasto.load(run, device=DEVICE)


def in_diffusers(teacher: Path) -> Iterator[tuple[str, int, Draw]]:
    import diffusers

    folder = teacher.with_name(f"{teacher.name}-pipeline")
    impasto.export(teacher, out=folder, format="diffusers", samples=False, overwrite=True)
    pipeline = diffusers.DiffusionPipeline.from_pretrained(folder)
    unet, settings = pipeline.unet.to(DEVICE), pipeline.scheduler.config

    @torch.no_grad()
    def draw(solver: type, steps: int, n: int, seed: int) -> Tensor:
        scheduler = solver.from_config(settings, timestep_spacing="trailing")
        scheduler.set_timesteps(steps)
        shape = n, unet.config.in_channels, *(2 * [unet.config.sample_size])
        x = torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(DEVICE)
        for time in scheduler.timesteps:
            x = scheduler.step(unet(x, time).sample, time, x).prev_sample
        return ((x + 1) / 2).clamp(0, 1).cpu()

    for steps in (4, 2):
        for name in ("DPMSolverMultistep", "UniPCMultistep"):
            solver = getattr(diffusers, f"{name}Scheduler")
            yield f"teacher, diffusers' {name}", steps, partial(draw, solver, steps)


def rows(data: Path, recipe: str, options: argparse.Namespace) -> Iterator[list[object]]:
    first = Image.open(next(data.glob("train/*/*.*")))
    stem = f"{data.name}-{recipe.rpartition('/')[2]}"
    place, size = options.out / f"{stem}-teacher", f"data.size={first.height}"
    teacher = trained(recipe, data, place, options.seconds, size)
    student = trained(
        "distill", data, options.out / f"{stem}-student", options.seconds, f"teacher={place}"
    )
    ways: list[tuple[str, int, Draw]] = [
        ("teacher", steps, partial(teacher.sample, steps=steps))
        for steps in (teacher.config.sampling.steps, 4, 2)
    ]
    ways += in_diffusers(place) if recipe != "diffusion" else ()
    ways += [("student", steps, partial(student.sample, steps=steps)) for steps in (4, 2, 1)]

    scorer = Scorer(data, "L" if first.mode == "L" else "RGB")
    labels = torch.arange(SAMPLES) % (int(scorer.labels.max()) + 1)
    times = side_by_side(*(partial(draw, 64, seed=0) for *_, draw in ways), rounds=3)
    for (name, steps, draw), (seconds, share) in zip(ways, times, strict=True):
        drawn = ((255 * draw(SAMPLES, seed=seed)).round() / 255 for seed in range(SEEDS))
        scores = [scorer(images, labels) for images in drawn]
        distance, accuracy = (
            statistics.median(score[key] for score in scores) for key in ("distance", "accuracy")
        )
        quality = f"{distance:.2f}", f"{accuracy:.2f}" if teacher.spec.classes else ""
        yield [
            data.name,
            recipe,
            name,
            steps,
            *quality,
            f"{64 / seconds:,.0f}",
            f"{1 / share:.1f}x",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="*")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=200, help="for each of the two runs")
    parser.add_argument("--exportable", type=Path, nargs="+", default=[])
    options = parser.parse_args()
    torch.set_num_threads(1)
    jobs = [(data, "diffusion") for data in options.data]
    jobs += [(data, "diffusion/diffusers") for data in options.exportable]
    header = ["Data", "Recipe", "Model", "Steps", "Distance", "Accuracy", "Pictures/s", "Speed-up"]
    table(header, (row for job in jobs for row in rows(*job, options)))


if __name__ == "__main__":
    main()
