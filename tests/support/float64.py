"""Noticing float64 on a device that has none."""

import torch


class WithoutFloat64(torch.overrides.TorchFunctionMode):
    """Refuses what MPS would: float64 that is moved to, or made on, a device that is passed in."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if getattr(result, "dtype", None) == torch.float64:
            given = (*args, *(kwargs or {}).values())
            assert not any(isinstance(own, torch.device) for own in given), function
        return result
