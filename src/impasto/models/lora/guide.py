"""What users are told about adapters."""

from typing import Any

from impasto.core.guide import Guide


class LoraGuide(Guide):
    train_usage = "FOLDER --out RUN base=PIPELINE"

    def form(self, command: str, model: Any) -> dict[str, Any]:
        usual = super().form(command, model)
        if command == "sample":
            usual["n"] = 2
            if model.prompts:
                usual["guidance"] = model.guidance_scale(None)
        return usual
