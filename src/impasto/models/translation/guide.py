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
        styles = {"n": 18 if model.has_styles else 4, "seed": 0} if model.is_random else {}
        resize = {} if model.domains.patches or model.domains.factor > 1 else {"resize": True}
        way_back = {"reverse": False} if model.is_two_way else {}
        whole = {"whole": False, "half": False} if model.spec.domains.joined else {}
        return {"input": None, **resize, **whole, **way_back, **styles}

    def hub_task(self, spec: Any) -> str:
        return "image-to-image"
