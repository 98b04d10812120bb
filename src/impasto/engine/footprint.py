"""How many examples a pass without gradients may take at once.

A micro-batch is fitted to what training sees, which may be small crops in 16 bits. Validation
and previews see whole examples in float32. A CPU gives no error to recover from when they are
too large: the system kills the process. So the size of a pass is measured first.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook

from impasto.core.nested import tensors_in

# A pass holds about six of its largest tensor at the peak, beside the weights and optimizers.
_SHARE_OF_MEMORY = 1 / 32
_ASSUMED_MEMORY = 8 * 2**30


def most_bytes(device: torch.device) -> int:
    """The size that the largest tensor of a pass may have."""
    memory = _ASSUMED_MEMORY
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    return int(memory * _SHARE_OF_MEMORY)


def largest_tensor(nested: Any) -> int:
    """The bytes of the largest tensor in nested containers."""
    sizes = (tensor.numel() * tensor.element_size() for tensor in tensors_in(nested))
    return max([1, *sizes])


def largest_output(work: Callable[[], object]) -> int:
    """The bytes of the largest tensor that any module returns while `work` runs."""
    sizes = [1]
    with register_module_forward_hook(lambda _, __, output: sizes.append(largest_tensor(output))):
        work()
    return max(sizes)
