"""A student of a few steps beside its teacher, in its own number of steps and in as few.

python benchmarks/distillation.py DATA --out FOLDER
"""

from functools import partial
from pathlib import Path

import torch
from running import DEVICE, folders, side_by_side, table, train
from small_data import scorer
from trials import SAMPLES, scored

import impasto

SECONDS = 150


def measure(teacher_run: Path, student_run: Path, data: Path) -> list[dict[str, object]]:
    teacher, student = (impasto.load(run, device=DEVICE) for run in (teacher_run, student_run))
    ways = [("Teacher", teacher, steps) for steps in (teacher.config.sampling.steps, 2)]
    ways += [("Student", student, steps) for steps in (4, 2, 1)]
    draws = [partial(model.sample, steps=steps) for _, model, steps in ways]
    times = side_by_side(*(partial(draw, SAMPLES // 4) for draw in draws), rounds=3)
    labels = torch.arange(SAMPLES) % len(teacher.spec.classes)
    return [
        {"model": name, "steps": steps, "speed_up": 1 / share}
        | scorer(data)((255 * draw(SAMPLES)).round() / 255, labels)
        for (name, _, steps), draw, (_, share) in zip(ways, draws, times, strict=True)
    ]


def main() -> None:
    options = folders(__doc__).parse_args()
    data, teacher, student = (
        options.data / "fashion28",
        options.out / "teacher",
        options.out / "student",
    )
    train("diffusion", data, teacher, SECONDS, 0)
    train("distill", data, student, SECONDS, 0, f"teacher={teacher}")
    forms = "{model}", "{steps}", "{distance:.2f}", "{accuracy:.2f}", "{speed_up:.1f}x"
    results = scored(student, lambda: measure(teacher, student, data))
    rows = ([form.format(**result) for form in forms] for result in results)
    table(["Model", "Sampling steps", "Distance", "Accuracy", "Speed-up"], rows)


if __name__ == "__main__":
    main()
