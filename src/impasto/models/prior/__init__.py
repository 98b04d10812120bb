"""Autoregressive priors, which draw new images as a tokenizer's tokens."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from impasto.core.errors import UserError
from impasto.core.options import Conditioned, Guided
from impasto.core.plugin import Family, Flag


class SampleOptions(Conditioned, Guided, total=False):
    temperature: Annotated[float, Flag("Lower is more typical, and less varied.")]
    top_k: Annotated[int, Flag("Draw from so many of the likeliest codes.")]
    top_p: Annotated[float, Flag("Draw from the likeliest codes that hold this share.")]
    cuda_graphs: Annotated[
        bool, Flag("Capture the token loop, for many samples on a GPU.", offered="as a flag")
    ]


class PriorFamily(Family):
    title = "prior"
    classes = {
        "recipe": {"prior": ".recipe:PriorRecipe"},
        "model": {"prior": ".model:Prior"},
        "prior network": {
            "pixelsnail": ".pixelsnail:PixelSnail",
            "transformer": ".transformer:CausalTransformer",
        },
    }
    options = {"sample": SampleOptions}
    own_commands = (".cli:combine",)
    evaluator = ".evaluator:PriorEvaluator"
    exporters = {"onnx": ".onnx:write"}
    demo_tokenizer = "vqvae"
    train_usage = "FOLDER --out RUN tokenizer=MODEL"

    def next_steps(self, model: str, summary: Mapping[str, Any]) -> list[str]:
        if any("untrained" in warning for warning in summary["warnings"]):
            return [
                f"Next: train the other levels, then: impasto combine {model} OTHERS --out MODEL"
            ]
        return super().next_steps(model, summary)

    def describe(self, folder: Path) -> dict[str, Any]:
        from safetensors import safe_open

        from impasto.storage.model_folder import WEIGHTS

        with safe_open(folder / WEIGHTS, framework="pt") as file:
            flags = (re.fullmatch(r"levels\.(\d+)\.trained", name) for name in file.keys())  # noqa: SIM118
            levels = [flag[1] for flag in flags if flag and not file.get_tensor(flag[0])]
        return {"warnings": [f"Level {n} is untrained, so it cannot sample." for n in levels]}

    def before_fine_tuning(self, source: Any, recipe: Any, folder: Path) -> None:
        ours, theirs = recipe.model.spec, source.spec
        is_partial = len(recipe.numbers) < len(source.levels)
        if is_partial and (ours.classes, ours.condition) != (theirs.classes, theirs.condition):
            raise UserError(
                f"The levels in {folder} were trained with other classes or another condition, so "
                "they cannot be kept as they are. Use the same data and condition, or train all "
                "levels."
            )
        for level in source.untrained():  # it has nothing to hand on, and may differ in size
            source.levels[level] = recipe.model.levels[level]
