"""Growing a network: a larger one takes over a smaller one's weights, and computes what it did."""

from collections.abc import Mapping

from torch import Tensor, nn


def widened(network: nn.Module, smaller: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The state dict of `network`, with the weights of a `smaller` one in its corners.

    New outputs of a layer keep their random start, and the old outputs ignore new inputs, as in
    Net2Net (Chen et al. 2016). Layers that `smaller` lacks stay as they are, and so do buffers of
    another shape. Whatever has no room is passed on unchanged, for a strict load to refuse.
    """
    state = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    buffers = dict(network.named_buffers())
    for name, old in smaller.items():
        new = state.get(name)
        if new is not None and new.shape != old.shape and name in buffers:
            continue
        if new is None or new.shape == old.shape or not fits(old, new):
            state[name] = old
        else:
            new[: len(old)] = 0
            both = tuple(map(slice, map(min, old.shape, new.shape)))
            new[both] = old[both]
    return state


def fits(old: Tensor, new: Tensor) -> bool:
    """Whether `new` is a weight of the same kind as `old`, with room for all of its outputs."""
    return (
        old.ndim == new.ndim and old.shape[2:] == new.shape[2:] and old.shape[:1] <= new.shape[:1]
    )
