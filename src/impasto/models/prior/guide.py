"""What users are told about priors."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from impasto.core.guide import Guide


class PriorGuide(Guide):
    train_usage = "FOLDER --out RUN tokenizer=MODEL"

    def form(self, command: str, model: Any) -> dict[str, Any]:
        if command == "score":
            return {"input": None, "label": None, "prompt": None}
        return super().form(command, model)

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
