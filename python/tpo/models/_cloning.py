"""Copies a model around this rank's slices of its parameters."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Collection, Mapping
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from tpo._import.modules import is_config, join, translate
from tpo._sharding.hooks import HOOKS
from tpo._sharding.inner import REPLACED_FORWARD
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


def clone(model: Any, kind: type[Any]) -> Any:
    """With buffers and configs of its own, but still with the model's parameters.

    `copy.deepcopy` would also copy the objects that the user's hooks report to.
    """
    if "forward" in vars(model):
        raise ArgumentError("the model's forward was replaced; do that after tpo.shard")
    modules = list(model.modules())
    new: dict[int, Any] = {id(each): object.__new__(type(each)) for each in modules[1:]}
    new |= {id(model): object.__new__(kind)} | {id(each): each.clone() for each in model.buffers()}
    configs: dict[int, Any] = {}
    owned = {*new, *map(id, model.parameters())}
    for module in modules:
        for name, each in vars(module).items():
            if is_config(each) or name == "generation_config":
                new[id(each)] = copy.deepcopy(each, configs)
            if name != "_compiled_call_impl":
                _refuse_closures(each, owned)
        vars(new[id(module)]).update(translate(vars(module), new), _compiled_call_impl=None)
    _compute_buffers(new[id(model)])
    return new[id(model)]


def replace_parameters(model: nn.Module, new: Mapping[int, nn.Parameter]) -> None:
    """`new` has one for the id of each old one, wherever a module holds that."""
    for module in model.modules():
        state = vars(module)
        held = [name for name in state if name not in HOOKS and name != "_modules"]
        state.update({name: translate(state[name], new) for name in held})


def stand_in(module: nn.Module, forward: object) -> None:
    if "forward" in vars(module):
        vars(module)[REPLACED_FORWARD] = module.forward
    vars(module)["forward"] = forward


def _refuse_closures(value: object, owned: Collection[int]) -> None:
    for each in tree_leaves(value):
        if isinstance(each, functools.partial):
            _refuse_closures([each.func, each.args, each.keywords], owned)
        elif isinstance(each, FunctionType):
            held = tree_leaves(list(inspect.getclosurevars(each).nonlocals.values()))
            if any(isinstance(e, nn.Module | nn.Parameter) and id(e) in owned for e in held):
                raise ArgumentError(
                    f"{each.__qualname__} holds on to the original model; set it after tpo.shard"
                )


def _compute_buffers(model: nn.Module) -> None:
    """Those that were made on the meta device, as transformers does once it has loaded a model.
    One that a checkpoint holds is zero until then."""
    initialize = None
    for path, module in model.named_modules():
        initialize = getattr(module, "_init_weights", initialize)
        empty = {name: each for name, each in module.named_buffers(recurse=False) if each.is_meta}
        results = []
        for fill in (1, 0) if empty else ():
            for name, each in empty.items():
                module._buffers[name] = torch.full_like(each, fill, device="cpu")
            if initialize and all(each.is_meta for each in module.parameters()):
                with torch.device("cpu"), torch.no_grad():
                    initialize(module)
            results.append(dict(module.named_buffers(recurse=False)))
        for name in empty.keys() & module._non_persistent_buffers_set:
            if not torch.equal(results[0][name], results[1][name]):
                raise ArgumentError(
                    f"the buffer {join(path, name)} is on the meta device, and no checkpoint would "
                    "restore it; give it its values first"
                )
