"""What a run says as it starts and ends."""

from pathlib import Path

from impasto.core.notices import notice, quoted, warn
from impasto.engine import cpu
from impasto.engine.learner import Learner
from impasto.engine.progress_display import duration


def start(learner: Learner, total: int | None, *, is_resumed: bool, is_timed: bool) -> None:
    """One line about the run. The `total` of one that `is_timed` may yet change."""
    opening = f"Resuming from step {learner.step}" if is_resumed else "Starting"
    length = f"{total} steps in all" if total else "until stopped"
    if is_timed:
        length = f"about {length}"
    batch = f"batch {learner.batch_size}"
    if learner.rows_per_norm < learner.batch_size:
        batch += f" (batch norm over {learner.rows_per_norm})"
    size = sum(p.numel() for p in learner.recipe.model.parameters()) / 1e6
    processes = f" x {learner.world.size} processes" if learner.world.size > 1 else ""
    notice(
        f"{opening}: {length}, {batch}, {size:.2f} M parameters, "
        f"{learner.device.type}{processes}, {learner.precision}."
    )
    if is_resumed and learner.is_lowered:
        lowered_micro_batch(learner)
    if learner.may_measure_precision and learner.precision == "bf16" and not cpu.has_bf16():
        warn("this run began in bf16, which is slow on this CPU. Give train.precision=fp32.")
    for phase in learner.phases:
        if total is not None and phase.start >= total:
            warn(f"{phase.name!r} starts at step {phase.start}, which this run does not reach.")


def lowered_micro_batch(learner: Learner) -> None:
    notice(
        f"{learner.device} ran out of memory, so the run goes on in micro-batches of "
        f"{learner.micro_batch_size}. The batch stays {learner.batch_size}."
    )


def end(learner: Learner, seconds: float, stage: str | None) -> None:
    """The last line of a run, or of a `stage` that another follows."""
    opening = "Finished" if stage is None else f"The {stage} is trained,"
    skipped = f", with {learner.skipped} updates skipped" if learner.skipped else ""
    notice(f"{opening} at step {learner.step}, after {duration(seconds)}{skipped}.")


def already_finished(run: Path, step: int, total: int | None) -> None:
    past = "" if step == total else f" (past the {total} asked for)"
    notice(
        f"This run is already finished, at step {step}{past}. To extend it, "
        f"give more: impasto resume {quoted(run)} train.steps={2 * step}"
    )
