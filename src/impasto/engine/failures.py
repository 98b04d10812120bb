"""Turns the ways in which training fails into errors that name the cause and a way out."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from impasto.core.errors import Diverged, ImpastoError, UserError, is_out_of_memory
from impasto.core.notices import quoted
from impasto.engine.compiler import is_compiler_failure, reason_of
from impasto.engine.learner import Learner
from impasto.engine.settings import LENGTHS, TrainSettings


@contextmanager
def explained(learner: Learner, *, recomputes: bool) -> Iterator[None]:
    """Reword those of PyTorch's errors that a setting can avoid. All others pass unchanged."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise out_of_memory(learner, recomputes=recomputes) from error
        if "output of CUDAGraphs" in str(error):
            raise ImpastoError(
                "The recipe holds a network's result from one step to the next, which "
                "CUDA graphs overwrite. Clone that tensor, or set train.compile=true."
            ) from error
        if not is_compiler_failure(error):
            raise
        # Processes in lockstep cannot begin a backward pass again.
        raise ImpastoError(
            f"Compiling a backward pass has failed ({reason_of(error)}). "
            "Any checkpoints are intact. Try again with train.compile=false."
        ) from error
    except ValueError as error:
        if "more than 1 value per channel" not in str(error):
            raise
        raise UserError(
            "Batch norm has a single number to normalise. Use larger images, fewer levels, "
            "or a larger train.micro_batch_size."
        ) from error


def command_to_resume(run: Path, train: TrainSettings, is_new_length: bool) -> str:
    """The command that goes on. It repeats a new length, which is undone if it trained nothing."""
    words = ["impasto resume", quoted(run)]
    if is_new_length:
        lengths = train.model_dump(include=set(LENGTHS), exclude_none=True)
        words += [f"train.{key}={value}" for key, value in lengths.items()]
    return " ".join(words)


def diverged(learner: Learner, resume: str, phase: str, length: int, start: int) -> Diverged:
    """The error for `length` skipped updates from step `start` on, once the run is rolled back.

    `resume` is the command that goes on with the run as it is.
    """
    group = next(p.updates for p in learner.phases if p.name == phase)
    lower = f"optimizers.{group}.lr={learner.groups[group].settings.lr / 4:g}"
    verdict = "is good" if learner.step < max(1, start) else "is the oldest that is left"
    return Diverged(
        f"The loss or gradient of {phase!r} was not finite (NaN or infinity) {length} times in "
        f"a row, from step {start + 1}. The checkpoint of step {learner.step} {verdict}. Go on "
        f"from it with a lower rate: {resume} {lower}\n"
        "If that does not help, try train.precision=fp32, look for NaN in the data, or find "
        "the operation with train.detect_anomaly=true."
    )


def out_of_memory(learner: Learner, *, recomputes: bool) -> ImpastoError:
    """The error for a full device, with the ways out that this run has not taken yet."""
    smaller = learner.smaller_micro_batch()
    ways = []
    if smaller:
        ways.append(f"train.micro_batch_size={smaller}")
    if not recomputes:
        ways.append("train.recompute=true")
    if learner.is_sharded:
        ways.append("validation.every=null and preview.every=null")
    else:
        ways.append("train.shard=true on several devices")
    ways.append("a device with more memory")
    even = "" if smaller else ", with one example at a time"
    return ImpastoError(
        f"{learner.device} is out of memory{even}. "
        f"Any checkpoints are intact. Try again with {', or '.join(ways)}. "
        "Or start a new run with a smaller network or data.size."
    )
