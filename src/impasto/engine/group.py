"""Parameter groups: the networks that one optimizer updates, and how that optimizer is built."""

import inspect
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from impasto.core import catalog
from impasto.core.errors import UserError, listed, suggestion
from impasto.engine.adam import Adam, AdamW
from impasto.engine.distributed.layout import Layout
from impasto.engine.ema import Ema
from impasto.engine.muon import Muon
from impasto.engine.settings import OptimizerSettings, TrainerSettings

# These treat each number on its own; Muon gathers its matrices.
_SHARDABLE = torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD, torch.optim.RMSprop, Muon


class Group:
    """Some networks with their optimizer, schedule, loss scaler and moving average."""

    def __init__(
        self,
        name: str,
        networks: Sequence[nn.Module],
        layout: Layout,
        settings: TrainerSettings,
        scaler: torch.amp.GradScaler,
    ) -> None:
        trained = {p for network in networks for p in network.parameters() if p.requires_grad}
        weights = {key: p for key, p in layout.live.named_parameters() if p in trained}
        if not weights or len(weights) != len(trained):
            raise UserError(
                f"The group {name!r} must hold networks with trainable weights, "
                "and each must be an attribute of the recipe."
            )
        self.name = name
        self.networks = networks
        self.layout = layout
        self.weights: list[Tensor] = list(weights.values())
        self.named = {key: layout.local(p) for key, p in weights.items()}
        self.parameters: list[Tensor] = list(self.named.values())
        """What the optimizer moves: `weights`, or this process's parts of them."""
        self.settings = settings.optimizers.get(name) or OptimizerSettings()
        self.optimizer = _build_optimizer(self)
        self.scaler = scaler
        averaged = layout.live.model.named_parameters()
        self.ema = Ema({key: layout.local(p) for key, p in averaged if p in trained}, settings.ema)
        self.updates = 0
        self._schedule = self.settings.schedule.build()

    def set_rate(self, step: int, total: int | None) -> float:
        rate: float = self._schedule(self.settings.lr, step, total)
        for table in self.optimizer.param_groups:
            table["lr"] = rate
        return rate

    def require_grad(self, enabled: bool) -> None:
        for weight in self.weights:
            weight.requires_grad = enabled

    def state_dict(self) -> dict[str, Any]:
        """The optimizer's moments by parameter name. Its settings come from the configuration."""
        moments = self.optimizer.state
        stored = self.layout.stored
        return {
            "optimizer": {
                key: {name: stored(value, p) for name, value in moments[p].items()}
                for key, p in self.named.items()
                if moments.get(p)
            },
            "learned": [self._learned(table) for table in self.optimizer.param_groups],
            "scaler": self.scaler.state_dict(),
            "ema": {k: stored(v, self.ema.weights[k]) for k, v in self.ema.state_dict().items()},
            "updates": self.updates,
        }

    def _learned(self, table: Mapping[str, Any]) -> dict[str, Any]:
        """What an optimizer that adapts itself, such as Prodigy, keeps beside its settings."""
        settings = {"params", "lr", *inspect.signature(type(self.optimizer)).parameters}
        return {key: value for key, value in table.items() if key not in settings}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        restored = self.layout.restored
        self.optimizer.state.clear()
        for key, moments in state["optimizer"].items():
            p = self.named[key]
            self.optimizer.state[p] = {
                name: self._placed(name, restored(value, p), p) for name, value in moments.items()
            }
        for table, learned in zip(self.optimizer.param_groups, state["learned"], strict=True):
            table.update(learned)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        averaged = ((key, p) for key, p in self.ema.weights.items() if key in state["ema"])
        self.ema.load_state_dict({key: restored(state["ema"][key], p) for key, p in averaged})
        self.updates = state["updates"]

    def _placed(self, name: str, value: Any, parameter: Tensor) -> Any:
        if not isinstance(value, Tensor):
            return value
        options = self.optimizer.defaults
        on_device = isinstance(self.optimizer, Muon) or options.get("fused")
        if name == "step" and not (on_device or options.get("capturable")):
            return value.clone()
        if value.shape == parameter.shape:
            # Fused kernels walk raw memory, so a moment must have the layout of its weight.
            return torch.empty_like(parameter, dtype=value.dtype).copy_(value)
        return value.to(parameter.device, copy=True)


def require_groups(names: Iterable[str], declared: Collection[str]) -> None:
    for name in names:
        if name not in declared:
            raise UserError(
                f"There is no optimizers.{name}: this recipe's groups are "
                f"{listed(list(declared))}.{suggestion(name, declared)}"
            )


def build_groups(
    layout: Layout, settings: TrainerSettings, *, scale_loss: bool
) -> dict[str, Group]:
    recipe = layout.live
    device = layout.device
    declared = recipe.groups()
    require_groups([*settings.optimizers, *(p.updates for p in recipe.phases())], declared)
    groups = {
        name: Group(
            name, networks, layout, settings, torch.amp.GradScaler(device.type, enabled=scale_loss)
        )
        for name, networks in declared.items()
    }
    owners: dict[str, str] = {}
    for group in groups.values():
        for key in group.named:
            if owners.setdefault(key, group.name) != group.name:
                raise UserError(
                    f"{key} is in the groups {owners[key]!r} and {group.name!r}. "
                    "A weight has one optimizer: let two phases update one group instead."
                )
    return groups


def _build_optimizer(group: Group) -> torch.optim.Optimizer:
    settings = group.settings
    key = f"optimizers.{group.name}"
    cls = catalog.find("optimizer", settings.type)
    if not issubclass(cls, torch.optim.Optimizer):
        raise UserError(
            f"{key}.type={settings.type} is no torch.optim.Optimizer. Name one that is."
        )
    closure = inspect.signature(cls.step).parameters.get("closure")
    if closure is not None and closure.default is closure.empty:
        raise UserError(f"{key}.type={settings.type} needs a closure. Choose one that does not.")
    if cls not in _SHARDABLE and any(p in group.layout.rows for p in group.parameters):
        raise UserError(
            f"{key}.type={settings.type} may need each weight whole, so train.shard cannot use it. "
            "Choose adam, adamw, muon, torch.optim:SGD or torch.optim:RMSprop."
        )
    arguments = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in (settings.model_extra or {}).items()
    }
    if cls in (torch.optim.Adam, torch.optim.AdamW):
        betas = arguments.get("betas")
        if isinstance(betas, tuple):
            if len(betas) != 2:
                raise UserError(f"{key}.betas={list(betas)} is not possible. Give two: [0.9,0.99].")
            arguments["betas"] = tuple(float(b) if isinstance(b, int) else b for b in betas)
        arguments.setdefault("fused", not arguments.get("foreach"))
        if Adam.suffices(group.parameters, arguments):
            cls = AdamW if cls is torch.optim.AdamW else Adam
    tables: list[dict[str, Any]] = [{"params": group.parameters}]
    if cls is Muon:
        # The rows of an embedding are unrelated, and most have no gradient in any one step.
        modules = (module for network in group.networks for module in network.modules())
        rows = {id(group.layout.local(m.weight)) for m in modules if isinstance(m, nn.Embedding)}
        tables = [
            {"params": [p for p in group.parameters if id(p) not in rows]},
            {"params": [p for p in group.parameters if id(p) in rows], "orthogonalize": False},
        ]
    try:
        optimizer: torch.optim.Optimizer = cls(tables, lr=settings.lr, **arguments)
    except (ValueError, TypeError, IndexError, RuntimeError) as error:
        extra = ", ".join(f"{key}.{k}={v}" for k, v in (settings.model_extra or {}).items())
        raise UserError(f"{settings.type} refuses {extra or key}: {error}. Change that.") from error
    if isinstance(optimizer, Muon):
        optimizer.rows = group.layout.rows
    return optimizer
