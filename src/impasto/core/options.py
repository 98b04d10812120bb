"""The options that several families take, so that each flag is described once."""

from pathlib import Path
from typing import Annotated, Any, TypedDict

from impasto.core.plugin import Flag

_CARD_STEPS = 25
_PROMPTS = "impasto.data.text.prompts"

Seed = Annotated[int, Flag("The same seed gives the same results.", default=0, label="Seed")]
PromptFile = Annotated[
    Path, Flag("A text file with a prompt on each line.", reads=("prompt", f"{_PROMPTS}:lines"))
]
Vectors = Annotated[
    Path,
    Flag("Sentence vectors in a .npy file, as prompts.", reads=("prompt", f"{_PROMPTS}:vectors")),
]
Resize = Annotated[
    bool, Flag("Work at the size of training.", label="Work at the size of training")
]


class Sampled(TypedDict, total=False):
    n: Annotated[int, Flag("How many to make.", label="How many", span=(1, 32))]
    seed: Seed


class Conditioned(Sampled, total=False):
    label: Annotated[
        list[str], Flag("A class to draw. Repeat it for several in turn.", label="Class")
    ]
    prompt: Annotated[
        list[str], Flag("A text to draw. Repeat it for several in turn.", label="Prompt")
    ]
    prompt_file: PromptFile
    vectors: Vectors


class Guided(TypedDict, total=False):
    guidance: Annotated[
        float, Flag("Classifier-free guidance; 1 is none.", label="Guidance", span=(0, 8))
    ]


class Denoised(Guided, total=False):
    steps: Annotated[int, Flag("Sampling steps.")]


class Solved(Denoised, total=False):
    sampler: Annotated[str, Flag("multistep, ddim or ddpm; for pictures also dpm_solver.")]


def in_few_steps(model: Any) -> dict[str, Any]:
    """Options that sample a denoiser quickly. A published one may default to a thousand steps."""
    is_slow = model.config.sampling.steps > _CARD_STEPS
    return {"steps": _CARD_STEPS, "sampler": "multistep"} if is_slow else {}


def flag(option: str) -> str:
    """An option's name on the command line."""
    return f"-{option}" if len(option) == 1 else f"--{option.replace('_', '-')}"
