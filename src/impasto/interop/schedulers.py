"""Diffusers' scheduler settings as a noise process of ours."""

import re
from typing import Any

from impasto.core.settings import Tree
from impasto.interop.importing.files import stored_size
from impasto.interop.importing.state_dicts import Mismatch

# From theirs to ours. The first of each is diffusers' default.
SCHEDULES = {"linear": "linear", "scaled_linear": "scaled_linear", "squaredcos_cap_v2": "cosine"}
PREDICTIONS = {"epsilon": "eps", "v_prediction": "v", "sample": "x0"}

_FIXED = {"trained_betas": None, "rescale_betas_zero_snr": False, "snr_shift_scale": 1}
_LIKE_DDPM = r"(DDPM|DDIM|PNDM|RePaint|DPMSolver|DEIS|UniPC|Euler|Heun|LMS|KDPM2)\w*Scheduler"


def process_of(settings: dict[str, Any]) -> Tree:
    """The settings of `Ddpm`, but for its spacing, from those in a scheduler_config.json."""
    kind = str(settings.get("_class_name", "DDPMScheduler"))
    if not re.fullmatch(_LIKE_DDPM, kind):
        raise Mismatch(f"its {kind} does not add noise as DDPM does")
    require(settings, _FIXED)
    old_x0 = {"prediction_type": "sample"} if settings.get("predict_epsilon") is False else {}
    process: Tree = {
        "schedule": one_of(settings, "beta_schedule", SCHEDULES),
        "prediction": one_of(old_x0 | settings, "prediction_type", PREDICTIONS),
        "timesteps": stored_size(settings, "num_train_timesteps") or 1000,
    }
    if process["schedule"] != "cosine":
        process["betas"] = [settings.get("beta_start", 1e-4), settings.get("beta_end", 0.02)]
    return process


def require(settings: dict[str, Any], fixed: dict[str, Any]) -> None:
    """Refuse other values than these, for settings of which we have only one."""
    for key, value in fixed.items():
        if settings.get(key, value) != value:
            raise Mismatch(f"it has {key}={settings[key]!s:.40}, and only {value} is supported")


def one_of(settings: dict[str, Any], key: str, choices: dict[str, str]) -> str:
    """Our value for one of their settings. The first of `choices` is their default."""
    value = str(settings.get(key, next(iter(choices))))
    if value not in choices:
        raise Mismatch(f"it has {key}={value}, and only {', '.join(choices)} are supported")
    return choices[value]
