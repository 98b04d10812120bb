"""Turns the ways in which training fails into errors that name the cause and a way out."""

from collections.abc import Iterator
from contextlib import contextmanager

from impasto.core.errors import ImpastoError, UserError, is_out_of_memory
from impasto.engine.compiler import is_compiler_failure, reason_of
from impasto.engine.learner import Learner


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


def out_of_memory(learner: Learner, *, recomputes: bool) -> ImpastoError:
    """The error for a full device, with the ways out that this run has not taken yet."""
    smaller = learner.smaller_micro_batch()
    ways = {
        f"train.micro_batch_size={smaller}": smaller,
        "train.recompute=true": not recomputes,
        "train.shard=true on several devices": not learner.is_sharded,
        "validation.every=null and preview.every=null": learner.is_sharded,
        "a device with more memory": True,
    }
    even = "" if smaller else ", with one example at a time"
    return ImpastoError(
        f"{learner.device} is out of memory{even}. "
        f"Any checkpoints are intact. Try again with {', or '.join(filter(ways.get, ways))}. "
        "Or start a new run with a smaller network or data.size."
    )
