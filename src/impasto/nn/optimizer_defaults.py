"""The optimizer settings that several families start from."""

from impasto.core.settings import Tree


def linear_schedule(*, short_warmup: bool) -> Tree:
    """Warm-up, a plateau for 40% of the run, and a linear decay."""
    return {"type": "linear", "warmup_steps": 40 if short_warmup else 500, "hold": 0.4}


def muon(lr: float, *, is_small: bool, **changes: object) -> Tree:
    """Muon with clipping. A small network takes less momentum, and a shorter warm-up."""
    table = {"type": "muon", "lr": lr, "momentum": 0.9 if is_small else 0.95, "weight_decay": 0.01}
    return table | {"clip_norm": 1.0, "schedule": linear_schedule(short_warmup=is_small)} | changes
