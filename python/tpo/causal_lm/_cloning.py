"""Copies a transformers model around this rank's slices of its parameters."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Mapping
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from tpo._sharding.inner import inner_forward
from tpo.errors import ArgumentError


@functools.cache
def derive(kind: Any, stock: Any, mixin: Any) -> Any:
    """A subclass of `kind`, with its name, in which `mixin` takes the place of `stock`.

    So where `kind` derives from `stock`, its own methods still run, and reach the mixin's.
    """

    def construct(cls: type, *arguments: Any, **keywords: Any) -> Any:
        # As in `type(model)(config)`. Only `copy` passes nothing.
        return kind(*arguments, **keywords) if arguments or keywords else object.__new__(cls)

    bases = (mixin, stock) if kind is stock else (kind, derive(stock, stock, mixin))
    return type(kind.__name__, bases, {"__module__": kind.__module__, "__new__": construct})


def clone(model: Any, kind: type[Any], parameters: Mapping[int, nn.Parameter]) -> Any:
    """`parameters` has the new one for the id of each old one.

    `copy.deepcopy` would also copy the objects that the user's hooks report to.
    """
    if "forward" in vars(model):
        raise ArgumentError("the model's forward was replaced; do that after tpo.shard")
    modules = list(model.modules())
    new: dict[int, Any] = {id(each): object.__new__(type(each)) for each in modules[1:]}
    new |= {id(model): object.__new__(kind), id(model.config): copy.deepcopy(model.config)}
    new |= {id(each): each.clone() for each in model.buffers()} | dict(parameters)
    for module in modules:
        twin = new[id(module)]
        vars(twin).update(
            {name: _translate(name, each, new) for name, each in vars(module).items()}
        )
        twin._compiled_call_impl = None
        if module is not model and next(module.parameters(), None) is not None:
            twin.forward = inner_forward
    new[id(model)].generation_config = copy.deepcopy(model.generation_config)
    return new[id(model)]


def _translate(name: str, value: Any, new: Mapping[int, Any]) -> Any:
    """`value`, but with what it holds of the original replaced by the copy's."""
    if id(value) in new:
        return new[id(value)]
    again = functools.partial(_translate, name, new=new)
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
    if isinstance(value, FunctionType) and name != "_compiled_call_impl":
        held = tree_leaves(list(inspect.getclosurevars(value).nonlocals.values()))
        if any(isinstance(each, nn.Module | nn.Parameter) and id(each) in new for each in held):
            raise ArgumentError(
                f"{value.__qualname__} holds on to the original model; set it after tpo.shard"
            )
    return value


def tables_of(model: nn.Module) -> list[tuple[dict[str, Any], str, torch.Tensor]]:
    """The base model's buffers, which no plan reads, each with its place."""
    return [
        (module._buffers, name, each)
        for module in model.get_submodule(str(model.base_model_prefix)).modules()
        for name, each in module._buffers.items()
        if each is not None
    ]
