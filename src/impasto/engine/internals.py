"""What relies on PyTorch's private parts, and so is done only on the versions that were tested."""

import inspect
from typing import Any

import torch

TESTED_VERSIONS = ("2.13",)
ARE_TESTED = ".".join(torch.__version__.split(".")[:2]) in TESTED_VERSIONS


class Unwrapped(torch.optim.Optimizer):
    """An optimizer without the wrappers that import the compiler, which delays the first step."""

    if ARE_TESTED:
        add_param_group = inspect.unwrap(torch.optim.Optimizer.add_param_group)

        def _patch_step_function(self) -> None:
            self._zero_grad_profile_name = "zero_grad"


def stop_workers(iterator: Any) -> None:
    """Ask a DataLoader's workers to end now. Otherwise they are asked when it is deleted."""
    if ARE_TESTED:
        iterator._shutdown_workers()
