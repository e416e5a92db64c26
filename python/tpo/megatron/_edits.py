"""Finds what a user has changed inside a layer, which a plan would miss."""

import inspect
import itertools
import operator
import re
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import torch
from megatron.core.distributed import DistributedDataParallel
from megatron.core.transformer import attention, mlp
from megatron.core.transformer.transformer_layer import TransformerLayer

from tpo._sharding.hooks import GLOBAL_HOOKS, HOOKS, hooks_of
from tpo.megatron._modules import Owner, local_name_of
from tpo.megatron._settings import SettingError

_COMPUTING_METHODS = re.compile("_?forward.*|get_query_key_value_tensors")
#: What Megatron's modules compute with. A layer's own `forward` runs, whoever wrote it.
_COMPUTING_FUNCTIONS: list[tuple[type | ModuleType, str]] = [
    (TransformerLayer, "forward"),
    *((mlp, f"bias_{name}_impl") for name in ("gelu", "geglu", "swiglu")),
]
#: These run as in stock where Megatron's attention module stays, so any edit to them holds.
_INSIDE_ATTENTION = re.compile(r"self_attention\.(core_attention|[qk]_layernorm)(\..*)?")
_STOCK_PACKAGES = ("megatron.core.", "torch.", "tpo.")
#: PyTorch's own, and those that do not change what a layer computes.
_FREE_ATTRIBUTES = {*vars(torch.nn.Module()), "gradient_accumulation_fusion"}
_DELETED = object()


def is_megatrons_hook(hook: object) -> bool:
    """Those of its `DistributedDataParallel` only wait for parameters, and collect gradients."""
    return bool(getattr(hook, "__module__", None) == DistributedDataParallel.__module__)


def has_hooks_on_input(module: torch.nn.Module, is_positional: bool) -> bool:
    """A plain forward hook does not get an input that is passed as a keyword."""
    return bool(
        (module._forward_hooks if is_positional else module._forward_hooks_with_kwargs)
        or module._backward_pre_hooks
        or module._backward_hooks
        or not all(map(is_megatrons_hook, module._forward_pre_hooks.values()))
    )


class Interior:
    """A layer's modules as they were built, and their parameters as they are."""

    def __init__(self, layer: torch.nn.Module, keeps_attention: bool) -> None:
        def is_watched(path: str) -> bool:
            return not (keeps_attention and _INSIDE_ATTENTION.fullmatch(path))

        self._modules = {path: each for path, each in layer.named_modules() if is_watched(path)}
        self._built = {
            path: {
                name: value
                for name, value in _settings_of(each).items()
                if is_watched(_join(path, name))
            }
            for path, each in self._modules.items()
        }
        del self._built[""]["layer_number"], self._built[""]["__class__"]
        self._owners = {
            path: each for path, each in self._modules.items() if isinstance(each, Owner)
        }
        self._keys = [
            (local_name_of(f"{path}.{name}"), owner, name)
            for path, owner in self._owners.items()
            for name, _ in owner.named_parameters()
        ]
        self._methods = {
            path: list(filter(_COMPUTING_METHODS.fullmatch, _methods_of(each)))
            for path, each in self._modules.items()
        }
        self._methods[""].remove("forward")
        self._functions = _COMPUTING_FUNCTIONS + [
            (type(each), name)
            for path, each in self._modules.items()
            for name in self._methods[path]
        ]
        if not keeps_attention:
            self._functions.append((attention, "apply_rotary_pos_emb"))
        self._attributes = [
            (vars(each), [*self._built[path].keys() & vars(each), *self._methods[path], *HOOKS])
            for path, each in self._modules.items()
        ]
        self._tables: list[Iterable[object]] = []
        self._accepted: list[object] = []

    def fetch(self) -> dict[str, torch.Tensor]:
        """The parameters by local name, once the optimizer has gathered them. Refuses any edit."""
        if any(GLOBAL_HOOKS):
            raise _refusal("a hook on all modules")
        state = self._state()
        if len(state) != len(self._accepted) or not all(map(operator.is_, state, self._accepted)):
            self._inspect()
        for owner in self._owners.values():
            for hook in owner._forward_pre_hooks.values():
                hook(owner, ())
        return {key: owner.operand(name) for key, owner, name in self._keys}

    def _state(self) -> list[object]:
        """Every object that `_inspect` judges. While all stay the same, its verdict stands."""
        state = [
            *itertools.chain.from_iterable(self._tables),
            *map(type, self._modules.values()),
            *itertools.starmap(getattr, self._functions),
        ]
        for attributes, names in self._attributes:
            state += map(attributes.get, names)
        return state

    def _inspect(self) -> None:
        if any(map(_is_under_fsdp, self._owners.values())):
            raise SettingError(
                "tpo cannot honour use_megatron_fsdp or use_torch_fsdp2; use "
                "DistributedDataParallel with use_distributed_optimizer"
            )
        for path, module in self._modules.items():
            if path and has_hooks_on_input(module, is_positional=True):
                raise _refusal(f"a hook on {path}")
            _compare(path, _settings_of(module), self._built[path])
            for name in self._methods[path]:
                if name in vars(module):
                    raise _refusal(f"a replaced {_join(path, name)}")
        for home, name in self._functions:
            if not _is_stock(getattr(home, name)):
                raise _refusal(f"a replaced {home.__name__}.{name}")
        for owner in self._owners.values():
            owner.mark_parameters()
        self._tables = [
            table.values()
            for each in self._modules.values()
            for table in (each._modules, each._parameters, *hooks_of(each))
        ]
        self._accepted = self._state()


def _methods_of(module: torch.nn.Module) -> set[str]:
    return {name for kind in type(module).__mro__ for name in vars(kind)}


def _is_stock(function: Any) -> bool:
    """`functools.wraps` copies a function's `__module__`, but not its globals."""
    return all(
        getattr(each, "__globals__", {}).get("__name__", "").startswith(_STOCK_PACKAGES)
        for each in (function, inspect.unwrap(function))
    )


def _is_under_fsdp(owner: torch.nn.Module) -> bool:
    return hasattr(owner, "_is_fsdp_managed_module") or any(
        hasattr(each, "__fsdp_param__") or hasattr(each, "device_mesh")
        for each in owner.parameters()
    )


def _settings_of(module: torch.nn.Module) -> dict[str, object]:
    """A parameter may be replaced, so only its presence counts."""
    return {
        "__class__": type(module),
        **{name: each for name, each in vars(module).items() if name not in _FREE_ATTRIBUTES},
        **module._modules,
        **{name: each is not None for name, each in module._parameters.items()},
    }


def _compare(path: str, found: dict[str, object], built: dict[str, object]) -> None:
    """Nothing of Megatron's reads an attribute that was added."""
    for name, before in built.items():
        now = found.get(name, _DELETED)
        if now is before or (isinstance(now, int | float) and now == before):
            continue
        place = _join(path, name)
        if isinstance(now, torch.nn.Module):
            raise _refusal(f"the {type(now).__name__} that replaced {place}")
        raise _refusal(f"a change to {place}")


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _refusal(edit: str) -> SettingError:
    return SettingError(
        f"tpo cannot honour {edit}, since a plan does the work of a layer's inner modules; hook "
        "or wrap the layer as a whole, or use one of Megatron's own specs"
    )
