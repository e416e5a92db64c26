"""A model's modules as the user wrote them, without what tpo, FSDP and transformers add."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import MethodType
from typing import Any

import torch
from torch import nn

from tpo._sharding.hooks import HOOKS, is_fsdp_hook
from tpo._sharding.inner import REPLACED_FORWARD, is_stand_in

#: They only prepare for checkpointing, and for outputs that a plan does not give.
_IDLE_HOOKS = ("make_inputs_require_grads", "output_capturing_hook")
#: A plan recomputes and is compiled by itself.
_IDLE_ATTRIBUTES = ("_compiled_call_impl", "_gradient_checkpointing_func", REPLACED_FORWARD)
_LORA_LAYERS = "peft.tuners.lora.layer"
_FSDP_ATTRIBUTES = ("__composable_api", "_is_fsdp_", "_fsdp_")


@dataclass(frozen=True)
class Scope:
    """How much of a model is traced."""

    #: The paths of the modules that plans may be cut between.
    blocks: tuple[str, ...] = ()
    #: The paths of the modules whose hooks run around the plans.
    hooked_outside: tuple[str, ...] = ()
    #: The class whose forward pass is traced, if the model's own class runs more around that.
    kind: type | None = None


EVERYTHING = Scope()


def origin_of(function: Any) -> str:
    """The Python module that defines it. `functools.wraps` fakes `__module__`, but not this."""
    function = function.func if isinstance(function, functools.partial) else function
    if isinstance(function, type):
        return function.__module__
    return str(getattr(function, "__globals__", {}).get("__name__") or type(function).__module__)


def layers_of(function: Any) -> Iterator[Any]:
    """It, and what it wraps."""
    while function is not None:
        yield function
        function = getattr(function, "__wrapped__", None)


def is_stock(function: object) -> bool:
    """Whether transformers or PyTorch wrote it, and all that it wraps."""
    libraries = "kernels", "torch", "transformers"
    return all(origin_of(each).partition(".")[0] in libraries for each in layers_of(function))


def own_class(module: nn.Module) -> type[Any]:
    kind = type(module)
    return kind.__bases__[-1] if kind.__module__.startswith("torch.distributed.fsdp") else kind


def own_attributes(module: nn.Module) -> dict[str, Any]:
    attributes = {
        key: each
        for key, each in vars(module).items()
        if key not in _IDLE_ATTRIBUTES and not key.startswith(_FSDP_ATTRIBUTES)
    }
    if is_stand_in(attributes.get("forward")):
        del attributes["forward"]
        if REPLACED_FORWARD in vars(module):
            attributes["forward"] = vars(module)[REPLACED_FORWARD]
    if type(module).__module__ == _LORA_LAYERS:
        attributes.pop("kwargs", None)  # Its constructor's, whose path would tell all blocks apart.
    if "gradient_checkpointing" in attributes:
        attributes["gradient_checkpointing"] = False
    for name in HOOKS:
        attributes[name] = {key: e for key, e in attributes[name].items() if not _is_idle(e)}
    return attributes


def _is_idle(hook: object) -> bool:
    return is_fsdp_hook(hook) or (is_stock(hook) and getattr(hook, "__name__", "") in _IDLE_HOOKS)


def translate(value: Any, new: Mapping[int, Any]) -> Any:
    """`value`, but with each object that `new` has by its id replaced."""
    if id(value) in new:
        return new[id(value)]
    again = functools.partial(translate, new=new)
    if type(value) in (list, tuple, set):
        return type(value)(map(again, value))
    if isinstance(value, dict):
        result = copy.copy(value)
        result.clear()
        result.update({again(key): again(each) for key, each in value.items()})
        return result
    if isinstance(value, MethodType) and id(value.__self__) in new:
        return MethodType(value.__func__, new[id(value.__self__)])
    if isinstance(value, functools.partial):
        return functools.partial(again(value.func), *again(value.args), **again(value.keywords))
    return value


def find_blocks(model: nn.Module) -> str | None:
    """The path of the list of modules that holds the most weights."""
    sizes = {
        path: sum(each.numel() for each in module.parameters())
        for path, module in model.named_modules()
        if isinstance(module, nn.ModuleList | nn.Sequential) and _holds_blocks(module)
    }
    return max(sizes, key=sizes.__getitem__, default=None)


def _holds_blocks(modules: nn.Module) -> bool:
    """A list of single linears is the inside of a block."""
    children = list(modules.children())
    is_nested = any(isinstance(each, nn.ModuleList) for each in children)
    return not is_nested and any(next(each.children(), None) is not None for each in children)


def own_dtype(model: nn.Module) -> torch.dtype:
    """That of its largest parameter."""
    return max(model.parameters(), key=torch.Tensor.numel).dtype


def join(*names: str) -> str:
    return ".".join(filter(None, names))


def is_config(value: object) -> bool:
    """transformers need not be installed."""
    return any(kind.__name__ == "PreTrainedConfig" for kind in type(value).__mro__)
