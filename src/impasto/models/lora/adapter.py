"""Putting low-rank updates into a frozen U-Net, so that they alone are trained and stored."""

from typing import Any, Literal

from torch import Tensor, nn

from impasto.models.lora.pipeline_files import library

Layers = Literal["attention", "all"]

_PROJECTIONS = (".to_q", ".to_k", ".to_v", ".to_out.0")
_PEFT = ".default.weight"
_STORED = ".weight"


def adapt(unet: nn.Module, rank: int, layers: Layers) -> None:
    """Each chosen weight W becomes W + BA, in place. B starts at zero.

    The state dict then holds only A and B, under the names that diffusers gives them. As its alpha
    is the rank, BA is not scaled, and a file needs no settings beside it.
    """
    peft = library("peft")
    names = [
        name
        for name, layer in unet.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d)
        and "block" in name
        and (layers == "all" or name.endswith(_PROJECTIONS))
    ]
    config = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=names)
    peft.inject_adapter_in_model(config, unet)
    for weight in unet.parameters():
        if weight.requires_grad:  # in half precision, a small step would be rounded away
            weight.data = weight.data.float()
    unet.register_state_dict_post_hook(_keep_the_adapter)
    unet.register_load_state_dict_pre_hook(_add_the_base)


def _keep_the_adapter(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: Any) -> None:
    for key in [key for key in state if key.startswith(prefix)]:
        weight = state.pop(key)
        if key.endswith(_PEFT):
            state[key.removesuffix(_PEFT) + _STORED] = weight


def _add_the_base(unet: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name, weight in unet.named_parameters():
        stored = prefix + name.removesuffix(_PEFT) + _STORED
        if not name.endswith(_PEFT):
            state[prefix + name] = weight
        elif stored in state:
            state[prefix + name] = state.pop(stored)
