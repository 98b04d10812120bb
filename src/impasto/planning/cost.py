"""The operations and memory of a training step, counted on the meta device: nothing is computed."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode
from torch.utils.module_tracker import ModuleTracker

from impasto.core.batches import as_batches, fixed_choice
from impasto.core.errors import UserError
from impasto.core.nested import map_tensors, tensors_in
from impasto.core.phases import Batch, Phase, Step
from impasto.core.recipe import Recipe
from impasto.core.seeds import Noise, forked
from impasto.engine.memory import recompute_blocks

META = torch.device("meta")

# Beside a trained weight: its gradient, two moments, its average, and a copy while it is updated.
_COPIES_IN_TRAINING = 5
# For the gradients of activations, the kernels' scratch space and the allocator's gaps.
_MARGIN = 1.5
# PyTorch itself, with its context on a GPU.
_RESERVED_BYTES = 2**30
# Enough that what is done once for a micro-batch, such as spectral norm, counts for little.
_EXAMPLES = 32
_STEPS = 30_000
# The networks for a CPU save some tens of numbers for each one in their input.
_MOST_EXPANSION = 1000


class Uncountable(Exception):
    """The recipe's losses read the values of tensors, which those on the meta device lack."""


@dataclass(frozen=True)
class Cost:
    """What one process needs to train a recipe."""

    state_bytes: int
    """The weights, and all that training keeps beside them."""
    example_bytes: int
    """What one example leaves for the backward pass in float32, in the phase that needs most."""
    example_flops: int
    """The operations of products and convolutions, for one example in an average step."""

    def memory(self, micro_batch_size: int) -> int:
        """An estimate of the peak, in bytes. It errs on the high side for 16-bit types."""
        activations = round(_MARGIN * self.example_bytes * micro_batch_size)
        return _RESERVED_BYTES + self.state_bytes + activations


def example_of(data: Any) -> Batch:
    """A batch of one example, from `Batches` or a PyTorch dataset."""
    batches = as_batches(data)
    with forked():
        return batches.batch(fixed_choice(batches, 1))


def is_slight(example: Batch, micro_batch_size: int, memory: int) -> bool:
    """Whether a micro-batch is so small beside the memory that counting is not worth the wait."""
    example_bytes = sum(tensor.nbytes for tensor in tensors_in(example))
    return _MOST_EXPANSION * example_bytes * micro_batch_size < memory


def count(recipe: Recipe, example: Batch, *, recompute: bool = False) -> Cost:
    """Run each phase forward and backward on a copy of `recipe` that has shapes and no values."""
    try:
        with forked(), torch.enable_grad(), _autocast_on_meta():
            return _count(_on_meta(recipe), map_tensors(_repeated, example), recompute)
    except UserError:
        raise
    except Exception as error:  # a user's own recipe may fail here in any way, and still train
        reason = str(error).partition("\n")[0].rstrip(".")
        raise Uncountable(f"a step cannot be counted without real numbers: {reason}.") from error


def _count(recipe: Recipe, batch: Batch, recompute: bool) -> Cost:
    if recompute:
        recompute_blocks(recipe)
    recipe.planned(_STEPS)
    groups = {name: nn.ModuleList(networks) for name, networks in recipe.groups().items()}
    trained = nn.ModuleList(groups.values())
    moved = {name: [w for w in g.parameters() if w.requires_grad] for name, g in groups.items()}
    recipe.eval()
    trained.train()
    weights = _sizes([*recipe.parameters(), *recipe.buffers()])
    noise = _Shapes(rows=range(_EXAMPLES), total=_EXAMPLES, device=META)
    step = Step(_STEPS // 2, noise, recipe.scheduled(_STEPS // 2, _STEPS))
    most, flops = 0, 0.0
    for phase in recipe.phases():
        recipe.requires_grad_(False)
        for weight in moved[phase.updates]:
            weight.requires_grad_(True)
        recipe.before_phase(phase.name)
        saved, operations = _run(phase, batch, step)
        most = max(most, sum(n for storage, n in _sizes(saved).items() if storage not in weights))
        if phase.running(step.index):
            flops += operations / phase.every
    state = sum(weights.values())
    state += _COPIES_IN_TRAINING * sum(
        weight.nbytes for group in moved.values() for weight in group
    )
    return Cost(state, most // _EXAMPLES, round(flops / _EXAMPLES))


def _run(phase: Phase, batch: Batch, step: Step) -> tuple[list[Tensor], int]:
    """The tensors that a phase saves for its backward pass, and the operations of both passes."""
    saved: list[Tensor] = []

    def save(tensor: Tensor) -> Tensor:
        saved.append(tensor := tensor.detach())
        return tensor

    with operation_counter() as counter:
        with saved_tensors_hooks(save, Tensor.detach), _FusedAttention(saved):
            terms = phase.loss(batch, step).terms
        torch.stack(list(terms.values())).sum().backward()
    return saved, counter.get_total_flops()


def operation_counter() -> FlopCounterMode:
    """PyTorch's counter of products and convolutions, made fit for losses that take gradients."""
    counter = FlopCounterMode(display=False)
    counter.mod_tracker = _TotalsOnly()
    return counter


class _FusedAttention(TorchFunctionMode):
    """Count attention as fused kernels do it: they save its inputs, and no matrix of scores."""

    def __init__(self, saved: list[Tensor]) -> None:
        super().__init__()
        self.saved = saved

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is not scaled_dot_product_attention:
            return func(*args, **kwargs or {})
        with saved_tensors_hooks(Tensor.detach, Tensor.detach):
            result = func(*args, **kwargs or {})
        self.saved += [*args[:3], result]
        return result


class _Shapes(Noise):
    """Noise without numbers: the meta device has no generator."""

    def normal(self, *shape: int) -> Tensor:
        return torch.empty(len(self.rows), *shape, device=META)

    uniform = bulk_uniform = normal


class _TotalsOnly(ModuleTracker):
    """Tracks no modules: the hooks that would do so fail in a gradient penalty."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


@contextmanager
def _autocast_on_meta() -> Iterator[None]:
    """Layers switch autocast off for the device of their input, which PyTorch refuses for meta."""
    original = torch.autocast

    def autocast(device_type: str, *args: Any, **kwargs: Any) -> Any:
        return original("cpu" if device_type == "meta" else device_type, *args, **kwargs)

    torch.autocast = autocast  # type: ignore[assignment, misc]
    try:
        yield
    finally:
        torch.autocast = original  # type: ignore[misc]


def _on_meta(recipe: Recipe) -> Recipe:
    """A copy, made without copying any weight."""
    stand_ins: dict[int, Any] = {id(buffer): buffer.to(META) for buffer in recipe.buffers()}
    for weight in recipe.parameters():
        stand_ins[id(weight)] = nn.Parameter(weight.detach().to(META), weight.requires_grad)
    return copy.deepcopy(recipe, stand_ins)


def _repeated(tensor: Tensor) -> Tensor:
    dtype = torch.float32 if tensor.dtype == torch.float64 else tensor.dtype
    return torch.empty(_EXAMPLES, *tensor.shape[1:], dtype=dtype, device=META)


def _sizes(tensors: Iterable[Tensor]) -> dict[torch.UntypedStorage, int]:
    """The bytes of each storage, so that views of one tensor count once."""
    return {(storage := tensor.untyped_storage()): storage.nbytes() for tensor in tensors}
