"""A device that is not the CPU, for machines that have only a CPU.

Its tensors say that they are on `meta:0`, and keep their numbers in a CPU tensor. Every operation
passes through `Simulation.run`, which notes what a GPU would refuse or wait for. The type is `meta`
because a CPU build of PyTorch can differentiate on it, and because it needs no registration that
would outlast a test. The index tells it from the real `meta`.
"""

import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

import impasto
from impasto.core import devices

DEVICE, CPU = torch.device("meta", 0), torch.device("cpu")

# With torch.use_deterministic_algorithms(True), these raise on CUDA.
_NONDETERMINISTIC = {
    *("avg_pool3d_backward", "_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward"),
    *("adaptive_max_pool2d_backward", "adaptive_max_pool3d_backward"),
    *("fractional_max_pool2d_backward", "fractional_max_pool3d_backward"),
    *("max_unpool2d", "max_unpool3d", "reflection_pad1d_backward", "reflection_pad3d_backward"),
    *("upsample_linear1d_backward", "upsample_bicubic2d_backward", "upsample_trilinear3d_backward"),
    *("_upsample_bilinear2d_aa_backward", "_upsample_bicubic2d_aa_backward"),
    *("grid_sampler_2d_backward", "grid_sampler_3d_backward", "_ctc_loss_backward"),
    *("histc", "put", "put_"),
}
_NONDETERMINISTIC_IF = {
    "nll_loss2d_forward": lambda args: args[3] != 0,  # it reduces
    "bincount": lambda args: len(args) > 1 and args[1] is not None,  # it has weights
    "median": lambda args: len(args) > 1,  # it gives indices
}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_TAKE_A_CPU_SCALAR = {"fill_", "masked_fill", "masked_fill_", "index_fill", "index_fill_"}
_NO_KERNEL = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_NO_KERNEL |= {"_unsafe_view", "_local_scalar_dense"}
_SHAPED_BY_VALUES = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


class DeviceTensor(Tensor):
    """A tensor on `DEVICE`. `numbers` is its content, on the CPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, numbers):
        layout = {"strides": numbers.stride(), "storage_offset": numbers.storage_offset()}
        self = Tensor._make_wrapper_subclass(
            cls, numbers.shape, dtype=numbers.dtype, device=DEVICE, **layout
        )
        self.numbers = numbers
        return self

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        # The simulation sees all of its own thread. This is another thread, or it has ended.
        return Simulation().run(operation, args, kwargs or {})

    is_meta = False  # or PyTorch would take it for a tensor without numbers

    @property
    def data(self):
        return Tensor.data.__get__(self)

    @data.setter
    def data(self, other):
        Tensor.data.__set__(self, other)
        self.numbers = other.numbers

    def __getitem__(self, index):
        return super().__getitem__(_with_lists_as_tensors(index))

    def __setitem__(self, index, value):
        super().__setitem__(_with_lists_as_tensors(index), value)

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"DeviceTensor({self.numbers!r})"


class Simulation(TorchDispatchMode):
    """Runs operations on the CPU, and keeps count. Faults and waits name their line of source."""

    def __init__(self):
        super().__init__()
        self.faults, self.waits, self.kernels = Counter(), Counter(), 0
        self.generators = {}  # those that were made for the device
        self.home = CPU  # of the tensors' numbers

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # which saves the import of the compiler

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return self.run(operation, args, kwargs or {})

    def run(self, operation, args, kwargs):
        target = kwargs.get("device")
        if not (given := _tensors([*args, *kwargs.values()], DeviceTensor)) and target != DEVICE:
            self._check_generator(operation, kwargs, is_on_device=False)
            return operation(*args, **kwargs)
        self._check_generator(operation, kwargs, is_on_device=True)
        self._check_placement(operation, args, kwargs)
        self._count(operation, args, kwargs)
        if torch.Tag.nondeterministic_seeded in operation.tags:
            # A seed gives other numbers on a GPU than on the CPU.
            torch.rand(1, generator=kwargs.get("generator"))
        on_cpu = {key: _unwrapped(value) for key, value in kwargs.items()}
        on_cpu |= {"device": self.home} if target == DEVICE else {}
        result = self.compute(operation, _unwrapped(args), on_cpu)
        if target not in (None, DEVICE):
            return result
        if torch.Tag.inplace_view in operation.tags:
            return return_and_correct_aliasing(operation, args, kwargs, DeviceTensor(result))
        if any(tensor.dtype == torch.float64 for tensor in _tensors([result], Tensor)):
            self._fault("float64", operation)
        if any(own.alias_info and own.alias_info.is_write for own in operation._schema.returns):
            originals = {id(tensor.numbers): tensor for tensor in given}
            return _mapped(lambda tensor: originals.get(id(tensor), tensor), result)
        return _mapped(DeviceTensor, result)

    def compute(self, operation, args, kwargs):
        return operation(*args, **kwargs)

    @staticmethod
    def launches(operation):
        is_view = operation.is_view or torch.Tag.inplace_view in operation.tags
        return not (is_view or operation.overloadpacket.__name__ in _NO_KERNEL)

    def _check_generator(self, operation, kwargs, *, is_on_device):
        generator = kwargs.get("generator")
        if generator is not None and (generator._cdata in self.generators) != is_on_device:
            self._fault("a generator of another device", operation)

    def _check_placement(self, operation, args, kwargs):
        name = operation.overloadpacket.__name__
        if name in ("copy_", "_to_copy", "_foreach_copy_") or name.endswith("_like"):
            return
        if name in _INDEXING:  # indices may be on the CPU, and so may a single value
            strays = [args[0], *(value for value in args[2:3] if value.ndim)]
        else:
            strays = _tensors([*args, *kwargs.values()], Tensor)
            if torch.Tag.pointwise in operation.tags or name in _TAKE_A_CPU_SCALAR:
                written = args[0] if name.endswith("_") else None
                strays = [tensor for tensor in strays if tensor.ndim or tensor is written]
        if any(tensor.is_cpu or tensor.is_meta for tensor in strays):
            self._fault("mixed devices", operation)

    def _count(self, operation, args, kwargs):
        name = operation.overloadpacket.__name__
        varies = name in _NONDETERMINISTIC or _NONDETERMINISTIC_IF.get(name, lambda _: False)(args)
        if varies and torch.are_deterministic_algorithms_enabled():
            self._fault("no deterministic form on CUDA", operation)
        if _waits(operation, args, kwargs):
            self.waits[f"{name} at {_line_of_source()}"] += 1
        self.kernels += self.launches(operation)

    def _fault(self, kind, operation):
        self.faults[f"{kind}: {operation.overloadpacket.__name__} at {_line_of_source()}"] += 1


def _waits(operation, args, kwargs):
    """Whether CUDA would hold the program here until the device has done all its work."""
    name = operation.overloadpacket.__name__
    if name == "_to_copy":
        crosses = kwargs.get("device") not in (None, args[0].device)
        return crosses and not kwargs.get("non_blocking")
    if name == "copy_":
        return args[0].device != args[1].device and not any(args[2:])
    if name in _INDEXING:
        indices = _tensors(args[1], Tensor)
        return any(index.is_cpu or index.dtype == torch.bool for index in indices)
    return "output_size" not in kwargs and not _SHAPED_BY_VALUES.isdisjoint(operation.tags)


def _tensors(values, kind):
    flat = (x for value in values for x in (value if isinstance(value, list | tuple) else [value]))
    return [value for value in flat if isinstance(value, kind)]


def _mapped(function, value):
    if isinstance(value, list | tuple):
        return type(value)([_mapped(function, item) for item in value])
    return function(value) if isinstance(value, Tensor) else value


def _unwrapped(value):
    return _mapped(lambda tensor: getattr(tensor, "numbers", tensor), value)


def _line_of_source():
    frame, others = sys._getframe(), (__file__, str(Path(torch.__file__).parent))
    while frame.f_back and frame.f_code.co_filename.startswith(others):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


@contextmanager
def simulated(simulation=None):
    """Inside, `DEVICE` exists, and is what the device `auto` means. Faults raise at the end."""
    simulation = simulation or Simulation()
    with ExitStack() as stack:
        _add_to_torch(stack, simulation)
        _add_to_impasto(stack)
        with simulation:
            yield simulation
    assert not simulation.faults, "\n".join(simulation.faults)


def _add_to_torch(stack, simulation):
    real_generator, start_autocast = torch.Generator, torch.autocast.__init__

    class Generator(real_generator):
        def __new__(cls, device=CPU):
            generator = real_generator()
            if device == DEVICE:
                simulation.generators[generator._cdata] = generator
            return generator

    def autocast(self, device_type, *args, **kwargs):
        start_autocast(self, "cpu" if device_type == DEVICE.type else device_type, *args, **kwargs)

    module = SimpleNamespace(manual_seed=lambda seed: None, synchronize=lambda device=None: None)
    stack.enter_context(mock.patch.object(torch, DEVICE.type, module, create=True))
    stack.enter_context(mock.patch.object(torch, "Generator", Generator))
    # The device draws from the CPU's generator, which PyTorch would not put back for `meta`.
    fork_rng = torch.random.fork_rng
    stack.enter_context(
        mock.patch("torch.random.fork_rng", side_effect=lambda *_, **__: fork_rng([]))
    )
    stack.enter_context(mock.patch.object(torch.autocast, "__init__", autocast))
    # As on CUDA, optimizers and clipping handle many tensors in one kernel.
    for name in ("torch.optim.optimizer", "torch.utils._foreach_utils"):
        for kind in ("foreach", "fused"):
            function = f"{name}._get_{kind}_kernels_supported_devices"
            stack.enter_context(mock.patch(function, return_value=["cpu", DEVICE.type]))
    types = sys.modules["torch.optim.optimizer"]._foreach_supported_types
    for known in (types, sys.modules["torch.utils._foreach_utils"]._foreach_supported_types):
        known.append(DeviceTensor)
        stack.callback(known.remove, DeviceTensor)
    # Inference mode would hide the operations that `item`, `to` and the like are made of.
    stack.enter_context(
        mock.patch("torch._C._InferenceMode", side_effect=lambda _: torch.no_grad())
    )
    with CPU:  # the first such context lists PyTorch's constructors, and must find the real ones
        torch.empty(0)
    # Tensors from Python data are then copied where the simulation can see it.
    for name in ("tensor", "as_tensor"):
        stack.enter_context(mock.patch.object(torch, name, _by_way_of_cpu(getattr(torch, name))))
    stack.callback(torch._C._set_only_lift_cpu_tensors, torch._C._only_lift_cpu_tensors())
    torch._C._set_only_lift_cpu_tensors(True)
    stack.enter_context(mock.patch.object(torch.nn.Module, "_apply", _apply_in_place))


def _by_way_of_cpu(make):
    """On any `meta` device, PyTorch 2.16 drops the numbers before the simulation sees them."""

    def made(data, *args, device=None, **kwargs):
        if device != DEVICE or isinstance(data, Tensor):
            return make(data, *args, device=device, **kwargs)
        return make(data, *args, **kwargs).to(DEVICE)

    return made


def _with_lists_as_tensors(index):
    """PyTorch would make these on the indexed tensor's device: see `_by_way_of_cpu`."""
    if isinstance(index, tuple):
        return tuple(map(_with_lists_as_tensors, index))
    return torch.tensor(index) if isinstance(index, list) and index else index


def _apply_in_place(module, *args, apply=torch.nn.Module._apply, **kwargs):
    """`Module.to` keeps each parameter's identity on CUDA. With a subclass, it must be asked to."""
    with mock.patch("torch.__future__._swap_module_params_on_conversion", True):
        return apply(module, *args, **kwargs)


def _add_to_impasto(stack):
    """Replace `choose_device` wherever it is imported, and extend each table by type of device."""
    for name in ("train", "evaluate", "export", "sample"):
        getattr(impasto, name)
    real = devices.choose_device

    def choose_device(name="auto"):
        is_simulating = hasattr(torch, DEVICE.type)  # a module that is imported inside keeps this
        return DEVICE if name == "auto" and is_simulating else real(name)

    for module in [own for name, own in sys.modules.items() if name.startswith("impasto.")]:
        for name, value in list(vars(module).items()):
            if value is real:
                stack.enter_context(mock.patch.object(module, name, choose_device))
            elif type(value) is dict and {"cpu", "mps"} <= value.keys():
                stack.enter_context(mock.patch.dict(value, {DEVICE.type: value["mps"]}))
