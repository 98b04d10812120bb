"""What the simulated device takes from CUDA when asked to: its autocast, layouts and graphs."""

from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import torch
from simulated_device import CPU, DEVICE, DeviceTensor, Simulation, _mapped, _tensors, simulated
from torch import Tensor
from torch.overrides import TorchFunctionMode

from impasto.engine import tuning

# CUDA's autocast, by the names of the Python functions. A test compares them with PyTorch's own.
TO_16_BITS = {"conv2d", "conv_transpose2d", "linear", "matmul", "__matmul__", "bmm", "baddbmm"}
TO_16_BITS |= {"mm", "addmm", "einsum", "scaled_dot_product_attention"}
TO_32_BITS = {"group_norm", "layer_norm", "interpolate", "softmax", "log_softmax", "softplus"}
TO_32_BITS |= {"pow", "__pow__", "square", "exp", "log", "rsqrt", "sum", "norm", "normalize"}
TO_32_BITS |= {"l1_loss", "mse_loss", "cross_entropy", "cumsum"}

_CONVOLUTIONS = {"convolution", "convolution_backward"}
_KEEP_THE_LAYOUT = ("upsample_", "avg_pool2d", "max_pool2d")
_GIVE_PLAIN_LAYOUT = ("pixel_shuffle", "pixel_unshuffle", "replication_pad", "reflection_pad")
_READ_WHAT_THEY_WRITE = {"gather", "index", "index_select", "embedding"}


class Autocast(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        is_listed = name in TO_16_BITS or name in TO_32_BITS
        if is_listed and torch.is_autocast_enabled("cpu"):  # which stands for the device's switch
            dtype = torch.get_autocast_dtype("cpu") if name in TO_16_BITS else torch.float32
            args = _mapped(lambda tensor: _cast(tensor, dtype), args)
        return function(*args, **kwargs or {})


def _cast(tensor, dtype):
    is_eligible = isinstance(tensor, DeviceTensor) and tensor.is_floating_point()
    return tensor.to(dtype) if is_eligible else tensor


class Cuda(Simulation):
    """Also counts the bytes that kernels read and write, and those that cross from the host.

    Without `has_numbers`, tensors have shapes alone, so that networks of any size cost nothing.
    """

    def __init__(self, *, has_numbers=True):
        super().__init__()
        self.home = torch.device("cpu" if has_numbers else "meta")
        self.traffic, self.sent, self.graphs = Counter(), Counter(), []
        self.recording, self.replays, self.refuses_waits = None, 0, False

    def compute(self, operation, args, kwargs):
        name = operation.overloadpacket.__name__
        if self.home.type == "meta" and name == "_local_scalar_dense":
            return 1
        if self.home.type == "meta" and name == "_to_copy" and kwargs.get("device") == CPU:
            return torch.zeros(args[0].shape, dtype=args[0].dtype)
        if name in _CONVOLUTIONS:
            self._convert_layouts(args[: 2 if name == "convolution" else 3])
        if self.recording is not None:
            self.recording.before(args, kwargs)
        result = _laid_out(name, args, operation(*args, **kwargs))
        if self.launches(operation):
            written = _bytes([result]) or _bytes(args[:1])
            read = written if name in _READ_WHAT_THEY_WRITE else _bytes(args)
            self._move(name, [result, *args], read + written)
        if self.recording is not None:
            self.recording.after(operation, args, kwargs, result)
        return result

    def _move(self, name, values, count):
        """Count bytes under the kernel's name, and the type and shape of its largest tensor."""
        largest = max(_tensors(values, Tensor), key=lambda tensor: tensor.nbytes)
        self.traffic[name, largest.dtype, largest.shape] += count

    def run(self, operation, args, kwargs):
        waits = self.waits.total()
        is_sent = kwargs.get("device") == DEVICE and args and torch.is_tensor(args[0])
        if is_sent and operation is torch.ops.aten._to_copy.default and args[0].is_cpu:
            if self.recording is not None:  # a replay would read memory that has been freed
                raise RuntimeError("a copy from the host in a capture")
            self.sent[args[0].dtype, args[0].shape[1:]] += args[0].nbytes
        result = super().run(operation, args, kwargs)
        if self.waits.total() > waits and (self.refuses_waits or self.recording is not None):
            raise RuntimeError(f"called a synchronizing CUDA operation: {operation}")
        return result

    def _convert_layouts(self, tensors):
        """cuDNN copies whatever is not channels-last, if anything is."""
        if any(map(_is_channels_last, tensors)):
            for tensor in tensors:
                if not tensor.is_contiguous(memory_format=torch.channels_last):
                    self.kernels += 1
                    self._move("layout", [tensor], 2 * tensor.nbytes)


def _is_channels_last(tensor):
    is_last = tensor.ndim == 4 and tensor.stride(1) == 1 < tensor.stride(3)
    return is_last and not tensor.is_contiguous()


def _laid_out(name, args, result):
    """The result in the layout that CUDA's kernel gives it."""
    if name.startswith(_GIVE_PLAIN_LAYOUT):
        return result.contiguous()
    if name in _CONVOLUTIONS:
        is_last = any(map(_is_channels_last, _tensors(args[:3], Tensor)))
    else:
        is_last = name.startswith(_KEEP_THE_LAYOUT) and _is_channels_last(args[0])
    if not is_last:
        return result
    layout = torch.channels_last
    return _mapped(lambda x: x.contiguous(memory_format=layout) if x.ndim == 4 else x, result)


def _bytes(values):
    """Without the repeats of expanded tensors, which stay in the cache."""
    return sum(min(x.nbytes, x.untyped_storage().nbytes()) for x in _tensors(values, Tensor))


class Graph:
    """As a CUDA graph does, it runs the recorded kernels again, on the same memory and arguments.

    No Python runs in a replay. A capture computes nothing: it leaves what was there as it was,
    and what it has made holds NaN.
    """

    def __init__(self, device):
        self.device, self.operations, self.found, self.made = device, [], {}, {}

    def before(self, args, kwargs):
        if kwargs.get("generator") is not None:
            raise RuntimeError("a generator that is not registered with the graph")
        for tensor in _tensors([*args, *kwargs.values()], Tensor):
            storage = tensor.untyped_storage()
            if storage not in self.made and storage not in self.found:
                self.found[storage] = storage.clone() if tensor.is_cpu else None

    def after(self, operation, args, kwargs, result):
        for tensor in _tensors([result], Tensor):
            if tensor.untyped_storage() not in self.found:
                self.made[tensor.untyped_storage()] = tensor
        if self.device.launches(operation):
            args, result = _mapped(Tensor.detach, (args, result))  # views may yet change in place
            self.operations.append((operation, args, kwargs, result))

    @contextmanager
    def capturing(self):
        device = self.device
        before = device.kernels, device.traffic.copy(), torch.get_rng_state()
        device.recording = self
        try:
            yield
        finally:
            device.recording = None
        self.kernels, self.traffic = device.kernels - before[0], device.traffic - before[1]
        device.kernels, device.traffic = before[:2]
        device.graphs.append(self)
        torch.set_rng_state(before[2])
        if device.home.type == "cpu":
            for storage, content in self.found.items():
                storage.copy_(content)
            for storage in self.made:
                storage.fill_(255)

    def replay(self):
        self.device.kernels += 1
        self.device.replays += 1
        self.device.traffic += self.traffic
        if self.device.home.type == "meta":
            return
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for operation, args, kwargs, result in self.operations:
                if torch.Tag.nondeterministic_seeded in operation.tags:
                    torch.rand(1)  # as `Simulation.run` does
                again = _tensors([operation(*args, **kwargs)], Tensor)
                for recorded, new in zip(_tensors([result], Tensor), again, strict=True):
                    recorded.copy_(new)


@contextmanager
def simulated_cuda(device=None, *, memory_in_use=0.1):
    """`simulated`, with a `Cuda` that says to have this share of its memory in use."""
    device = device or Cuda()
    stream = SimpleNamespace(wait_stream=lambda other: None)
    functions = {
        "CUDAGraph": lambda: Graph(device),
        "graph": lambda graph, **_: graph.capturing(),
        "Stream": lambda: stream,
        "current_stream": lambda: stream,
        "stream": lambda _: nullcontext(),
        "get_sync_debug_mode": lambda: "error" if device.refuses_waits else 0,
        "set_sync_debug_mode": lambda mode: setattr(device, "refuses_waits", mode == "error"),
        "empty_cache": lambda: None,
        "memory_reserved": lambda _: memory_in_use,
        "get_device_properties": lambda _: SimpleNamespace(total_memory=1),
    }
    with ExitStack() as stack:
        stack.enter_context(simulated(device))
        stack.enter_context(mock.patch.dict(vars(getattr(torch, DEVICE.type)), functions))
        stack.enter_context(mock.patch("torch.get_device_module", _device_module))
        stack.enter_context(mock.patch.object(tuning, "can_capture", lambda on: on == DEVICE))
        stack.enter_context(Autocast())
        yield device


def _device_module(device):
    """PyTorch's own would remember the module of an earlier simulation."""
    return getattr(torch, torch.device(device).type)
