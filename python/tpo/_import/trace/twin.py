"""A copy of a model's modules that holds no weights, for a trace to run and to change."""

from __future__ import annotations

import copy
import pickle
import random
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy
import torch
from torch import nn

from tpo._import.modules import (
    EVERYTHING,
    Scope,
    is_config,
    is_stock,
    join,
    own_attributes,
    own_class,
    translate,
)
from tpo._sharding.hooks import HOOKS


class _Slots(dict[str, Any]):
    """A module's parameters. `nn.Module` also looks here for the attributes that it lacks, so
    those that are moved here cannot be read unnoticed."""

    def __init__(self, parameters: Any, hidden: dict[str, Any], notice: Callable[[], None]) -> None:
        super().__init__(parameters)
        self.hidden, self._notice = hidden, notice

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.hidden

    def __missing__(self, name: str) -> Any:
        self._notice()
        return self.hidden[name]


class Twin:
    """A tree: a module that the model has in two places has two copies."""

    def __init__(self, model: nn.Module, scope: Scope = EVERYTHING, device: Any = "cpu") -> None:
        kind, self._blocks = scope.kind, scope.blocks
        self.originals = dict(model.named_modules(remove_duplicate=False))
        self.modules: dict[str, Any] = {
            path: object.__new__(own_class(each) if path or kind is None else kind)
            for path, each in self.originals.items()
        }
        self.root = self.modules[""]
        #: How often an attribute was read that `hide` has moved.
        self.hidden_reads = 0
        new: dict[int, Any] = {id(self.originals[path]): e for path, e in self.modules.items()}
        configs: dict[int, Any] = {}
        for path, original in self.originals.items():
            attributes = own_attributes(original)
            if path in scope.hooked_outside:
                attributes |= {name: {} for name in HOOKS}
            if kind is not None and not path:
                attributes.pop("forward", None)
            for each in (*attributes.values(), *original._buffers.values()):
                if is_config(each) and id(each) not in new:
                    new[id(each)] = copy.deepcopy(each, configs)
                elif type(each) is torch.Tensor and not each.requires_grad and not each.is_meta:
                    new[id(each)] = each.to(device, copy=True)
            new[id(original)] = twin = self.modules[path]
            vars(twin).update(translate(attributes, new), _compiled_call_impl=None)
            vars(twin)["_modules"] = {
                name: self.modules.get(join(path, name)) for name in original._modules
            }
            vars(twin)["_parameters"] = {
                name: None if e is None else torch.empty(e.shape, dtype=e.dtype, device="meta")
                for name, e in original._parameters.items()
            }
        self.configs = [each for each in configs.values() if is_config(each)]
        self.paths = {id(each): path for path, each in self.modules.items()}

    def under(self, top: str) -> Iterator[tuple[str, Any]]:
        yield top, self.modules[top]
        for name, child in self.modules[top]._modules.items():
            if child is not None:
                yield from self.under(join(top, name))

    def count_weights_around(self, path: str) -> int:
        """Those of the module's block, or else of the model."""
        block = next((each for each in self._blocks if f"{path}.".startswith(f"{each}.")), "")
        return sum(each.numel() for each in self.originals[block].parameters())

    def hide(self, block: str, numbering: Collection[tuple[str, str]]) -> None:
        for path, module in self.under(block):
            inner = path.removeprefix(block).lstrip(".")
            names = [name for name in vars(module) if (inner, name) in numbering]
            self.hidden_reads += any(hasattr(type(module), name) for name in names)
            hidden = {e: vars(module).pop(e) for e in names if not hasattr(type(module), e)}
            vars(module)["_parameters"] = _Slots(module._parameters, hidden, self._notice)

    def expose(self, top: str) -> None:
        """Code that is not traced may read what is hidden there."""
        hiding = [getattr(each._parameters, "hidden", ()) for _, each in self.under(top)]
        self.hidden_reads += any(hiding)

    def _notice(self) -> None:
        self.hidden_reads += 1


def state_of(module: nn.Module) -> dict[str, object]:
    """What its forward pass must leave alone, since a plan would not repeat the change.

    transformers' own modules change only what they cache.
    """
    if is_stock(type(module).forward):
        return {}
    return {
        name: (id(each), each._version) if isinstance(each, torch.Tensor) else _shallow(each)
        for name, each in (*vars(module).items(), *module._buffers.items())
        if name not in ("_parameters", "_buffers", "_compiled_call_impl")
    }


def random_states() -> object:
    """Those of Python and NumPy, whose draws a trace would take for constants."""
    return random.getstate(), pickle.dumps(numpy.random.get_state())


def _shallow(value: object) -> object:
    if isinstance(value, list | dict | set):
        return list(map(id, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, int | float | str) else id(value)
