"""What users are told about translators."""

from typing import Any

from impasto.core.guide import Guide


class TranslationGuide(Guide):
    use = "translate"
    usage = ("translate {} IMAGES --out translated", "model.translate(images)")
    train_usage = "FOLDER_A FOLDER_B --out RUN"
    other_use = "It changes pictures: impasto translate MODEL INPUT --out DIR"
    preview = "a_to_b"

    def form(self, command: str, model: Any) -> dict[str, Any]:
        fields: dict[str, Any] = {"input": None}
        if not model.domains.patches and model.domains.factor == 1:
            fields["resize"] = True
        if model.domains.joined:
            fields |= {"whole": False, "half": False}
        if not model.spec.is_measured:
            fields["strength"] = 1.0
        if model.is_two_way:
            fields["reverse"] = False
        if model.is_random:
            fields |= {"n": 18 if model.has_styles else 4, "seed": 0}
        return fields

    def hub_task(self, spec: Any) -> str:
        return "image-to-image"
