"""Getting the most from a CPU: its instructions, its faster matrix library, and the allocator."""

import ctypes
import mmap
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch

_HEADROOM_BYTES = 2**27


def _capabilities() -> dict[str, object]:
    """The CPU's name and instructions. Older versions of PyTorch cannot tell, and give nothing."""
    return dict(getattr(torch.cpu, "get_capabilities", dict)())


def has_bf16() -> bool:
    """Whether the CPU has instructions for bf16."""
    is_native = any(map(_capabilities().get, ("avx512_bf16", "amx_bf16", "bf16")))
    return is_native and bool(torch.backends.mkldnn.is_available())


@contextmanager
def fastest_products() -> Iterator[None]:
    """On AMD's cores from Zen 5 on, multiply float32 matrices by oneDNN in place of MKL.

    MKL leaves their wide vectors unused, and has two fifths of the speed. PyTorch's only way to
    oneDNN is to allow it bf16. It takes that up only with a matrix unit, which these cores lack;
    a product that bf16 would round makes sure of it.
    """
    found = _capabilities()
    # AVX-VNNI tells Zen 5 from Zen 4, whose vector units are half as wide and gain nothing.
    is_wide_amd = str(found.get("cpu_name", "")).startswith("AMD") and found.get("avx_vnni")
    backends: Any = torch.backends
    switches = backends.mkldnn, backends.cuda
    has_chosen = any(switch.matmul.fp32_precision != "none" for switch in switches)
    if not (is_wide_amd and has_bf16()) or has_chosen:
        yield  # another core, or the caller has chosen
        return
    try:
        # Not oneDNN's own switch alone: PyTorch raises when it is found to disagree with this one.
        torch.set_float32_matmul_precision("medium")
        if not _multiplies_exactly():
            torch.set_float32_matmul_precision("highest")
        yield
    finally:
        torch.set_float32_matmul_precision("highest")
        for switch in switches:
            switch.matmul.fp32_precision = "none"


@contextmanager
def small_products() -> Iterator[None]:
    """Go back to MKL for small matrices, on which oneDNN's calls cost more than they gain."""
    backend: Any = torch.backends.mkldnn
    if backend.matmul.fp32_precision != "bf16":
        yield
        return
    backend.matmul.fp32_precision = "ieee"
    try:
        yield
    finally:
        backend.matmul.fp32_precision = "bf16"


def _multiplies_exactly() -> bool:
    fine = torch.full((128, 128), 1 + 2**-20, dtype=torch.float32, device="cpu")
    return (fine @ torch.eye(128, dtype=torch.float32, device="cpu")).equal(fine)


def managed_heap() -> AbstractContextManager[object]:
    """Set glibc's allocator for training. Other C libraries are left as they are."""
    if platform.libc_ver()[0] != "glibc":
        return nullcontext()
    import resource  # which Windows lacks

    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    return _heap_kept() if cap == resource.RLIM_INFINITY else _headroom_kept(cap)


def _headroom_kept(cap: int) -> AbstractContextManager[object]:
    """Under `ulimit -v`, raise MemoryError a little early: at the cap itself oneDNN crashes."""

    def checked(tensor: torch.Tensor) -> torch.Tensor:
        pages = int(Path("/proc/self/statm").read_bytes().split()[0])
        if pages * mmap.PAGESIZE > cap - _HEADROOM_BYTES:
            raise MemoryError(f"the address space is limited to {cap >> 20} MiB (ulimit -v)")
        return tensor.detach()

    # These run at nearly every operation of the forward and of the backward pass.
    return torch.autograd.graph.saved_tensors_hooks(checked, checked)


@contextmanager
def _heap_kept() -> Iterator[None]:
    """Stop glibc from returning each step's activations to the kernel and faulting them back in."""
    libc = ctypes.CDLL(None)
    trim_threshold, mmap_max = -1, -4  # the option numbers in malloc.h
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, 2**31 - 1)
    try:
        yield
    finally:
        libc.mallopt(mmap_max, 65_536)
        libc.mallopt(trim_threshold, 2**26)
        libc.malloc_trim(0)
