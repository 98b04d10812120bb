"""Another project's state dicts, and the key maps that rename their tensors to ours."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from impasto.core.errors import UserError, listed

# What DataParallel, DistributedDataParallel and torch.compile add to a name.
_WRAPPERS = ("module", "_orig_mod")
_SPECTRAL = {
    "weight_orig": "parametrizations.weight.original",
    "weight_u": "parametrizations.weight.0.u",
    "weight_v": "parametrizations.weight.0.v",
}
# Ours that follow from the settings, or only count, and that a file therefore need not hold.
_NOT_STORED = r"^pixels\.|^prompts\.|\.idle$|\.num_batches_tracked$"


class Mismatch(UserError):
    """A file of a known project that we cannot take. The message is the end of a sentence."""


class StateDict(dict[str, Tensor]):
    """A state dictionary, whose names and shapes tell the sizes of its network."""

    @classmethod
    def of(cls, content: Any) -> "StateDict":
        """The tensors directly in `content`, whatever it is."""
        items = content.items() if isinstance(content, Mapping) else ()
        return cls(
            (".".join(part for part in str(name).split(".") if part not in _WRAPPERS), tensor)
            for name, tensor in items
            if isinstance(tensor, Tensor)
        )

    def __missing__(self, name: str) -> Tensor:
        raise Mismatch(f"it lacks the tensor {name}")

    def size(self, name: str, axis: int = 0) -> int:
        shape = self[name].shape
        if axis >= len(shape) or not all(shape):
            raise Mismatch(f"its {name} has the shape {list(shape)}, which no such layer has")
        return shape[axis]

    def has(self, pattern: str) -> bool:
        return any(re.match(pattern, name) for name in self)

    def numbers(self, pattern: str) -> list[int]:
        """In order, the numbers that stand at the # in the names that begin with `pattern`."""
        regex = re.compile(re.escape(pattern).replace(r"\#", r"(\d+)"))
        return sorted({int(match[1]) for match in map(regex.match, self) if match})

    def count(self, pattern: str) -> int:
        return len(self.numbers(pattern))

    def under(self, prefix: str) -> "StateDict":
        names = (name for name in self if name.startswith(prefix))
        return StateDict((name.removeprefix(prefix), self[name]) for name in names)

    def change(self, pattern: str, function: Callable[[Tensor], Tensor]) -> None:
        """Apply `function` to each tensor whose name matches, to give it our layout."""
        for name in [name for name in self if re.search(pattern, name)]:
            try:
                self[name] = function(self[name])
            except (RuntimeError, IndexError):
                shape = list(self[name].shape)
                raise Mismatch(f"its {name} has the shape {shape}, which does not fit") from None


@dataclass(frozen=True)
class KeyMap:
    """The state dict of one of their networks, and how its keys map to ours."""

    weights: StateDict
    names: Mapping[str, str]
    """Theirs to ours: of a tensor, a layer or a whole block. The longest that fits counts."""
    ignored: str = "$^"
    """A pattern for their tensors that cannot affect an output, and that we drop."""
    into: str = field(default="", kw_only=True)
    """The prefix of all of our names."""

    def ours(self, name: str) -> str | None:
        """Our name for one of their tensors, if `names` has a place for it."""
        parts = name.split(".")
        for length in range(len(parts), 0, -1):
            start = self.names.get(".".join(parts[:length]))
            if start is not None:
                rest = [_SPECTRAL.get(part, part) for part in parts[length:]]
                return ".".join(filter(None, [self.into, start, *rest]))
        return None


def remap(network: nn.Module, *key_maps: KeyMap) -> dict[str, Tensor]:
    """Their tensors as a state dict of `network`. None may be left over, and none missing."""
    places = network.state_dict()
    renamed = {}
    unexpected = []
    for key_map in key_maps:
        for name, tensor in key_map.weights.items():
            if re.search(key_map.ignored, name):
                continue
            ours = key_map.ours(name)
            if ours is None or ours not in places:
                unexpected.append(name)
            else:
                renamed[ours] = _shaped(name, tensor, places[ours])
    if unexpected:
        raise Mismatch(f"it holds {listed(unexpected, 3)}, for which that network has no place")
    missing = [name for name in places if name not in renamed and not re.search(_NOT_STORED, name)]
    if missing:
        raise Mismatch(f"it lacks {listed([_theirs(name, key_maps) for name in missing], 3)}")
    return renamed


def _shaped(name: str, tensor: Tensor, place: Tensor) -> Tensor:
    """Give a tensor the shape of `place`. Axes of length 1 may differ, as in a 1x1 convolution."""
    if tensor.is_meta or tensor.is_sparse or tensor.is_quantized or tensor.is_complex():
        raise Mismatch(f"its {name} holds no plain numbers")
    if [side for side in tensor.shape if side != 1] != [side for side in place.shape if side != 1]:
        raise Mismatch(
            f"its {name} has the shape {list(tensor.shape)}, where the rest of the network calls "
            f"for {list(place.shape)}"
        )
    tensor = tensor.detach().reshape(place.shape).to(place.dtype)
    if not tensor.isfinite().all():
        raise Mismatch(f"its {name} is not finite (NaN), as after a run that has diverged")
    return tensor


def _theirs(name: str, key_maps: tuple[KeyMap, ...]) -> str:
    """What a tensor of ours would have been called, for a message."""
    candidates = []
    for key_map in key_maps:
        for theirs, ours in key_map.names.items():
            start = ".".join(filter(None, [key_map.into, ours]))
            if f"{name}.".startswith(f"{start}."):
                candidates.append((len(start), theirs + name.removeprefix(start)))
    name = max(candidates, default=(0, name))[1]
    for theirs, ours in _SPECTRAL.items():
        name = name.replace(ours, theirs)
    return name
