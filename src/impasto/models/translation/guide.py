"""What users are told about translators."""

from collections.abc import Callable, Mapping
from typing import Any

from impasto.core.guide import Guide


def _is_shrunk_by_default(model: Any) -> bool:
    return bool(model.is_tied_to_size or model.domains.shrunk)


def _can_resize(model: Any) -> bool:
    return not (model.domains.patches or model.domains.factor > 1)


# Options of `translate` that are declared for all translators, though only some take them.
_APPLIES: Mapping[str, Callable[[Any], bool]] = {
    "reverse": lambda model: model.is_two_way,
    "n": lambda model: model.is_random,
    "vary": lambda model: model.is_random,
    "style": lambda model: model.has_styles,
    "strength": lambda model: not model.spec.is_measured,
    "resize": lambda model: _can_resize(model) and not _is_shrunk_by_default(model),
    "native": lambda model: model.domains.shrunk and not model.is_tied_to_size,
    "tile": lambda model: not model.is_tied_to_size,
}


class TranslationGuide(Guide):
    use = "translate"
    usage = ("translate {} IMAGES --out translated", "model.translate(images)")
    train_usage = "FOLDER_A FOLDER_B --out RUN"
    other_use = "It changes pictures: impasto translate MODEL INPUT --out DIR"
    preview = "a_to_b"

    def form(self, command: str, model: Any) -> dict[str, Any]:
        fields: dict[str, Any] = {"input": None}
        if _can_resize(model):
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

    def offers(self, command: str, option: str, model: Any) -> bool:
        try:
            return option not in _APPLIES or bool(_APPLIES[option](model))
        except AttributeError:  # a user's own model, which names the option itself
            return True

    def hub_task(self, spec: Any) -> str:
        return "image-to-image"
