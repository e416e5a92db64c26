"""Describes all that a model's forward pass may read, except the values of its parameters.

The description keys the cache of traces, tells which blocks run the same code, and is watched for
changes between calls.
"""

from __future__ import annotations

import enum
import functools
import hashlib
import inspect
import logging
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from types import CodeType, EllipsisType, FunctionType, MethodType, ModuleType, NoneType, UnionType
from typing import Any

import torch
from torch import nn

from tpo._import.modules import (
    Scope,
    is_config,
    is_stock,
    join,
    origin_of,
    own_attributes,
    own_class,
)
from tpo._sharding.hooks import GLOBAL_HOOKS, HOOKS
from tpo.errors import ArgumentError

_PLAIN: tuple[type, ...] = (
    int,
    float,
    complex,
    str,
    bytes,
    NoneType,
    EllipsisType,
    enum.Enum,
    range,
    slice,
)
_PLAIN += (torch.dtype, torch.memory_format, torch.layout, UnionType, re.Pattern)
#: Their versions stand for their code.
_LIBRARIES = {"tpo", "torch", "transformers", "huggingface_hub", "kernels", "numpy"}
_LIBRARIES |= sys.stdlib_module_names
#: But people patch these.
_PATCHED = ("transformers.models.", "transformers.activations")
#: Trainers and `save_pretrained` set these, and no trace depends on them.
_IDLE_KEYS = {"_name_or_path", "architectures", "transformers_version", "dtype", "use_cache"}
_IDLE_KEYS |= {"return_dict", "_commit_hash"}
_MODULE_KEYS = {*vars(nn.Module()), "name_or_path", "_is_hf_initialized"} - {"training", "_buffers"}
_IDLE_METHODS = ("_init_weights", "reset_parameters", "_abc_impl")
_VERSIONED = ("torch", "transformers")
_MOST_DEPTH = 8
_MOST_COMPARED_VALUES = 4096


class Survey:
    def __init__(self, model: nn.Module, scope: Scope) -> None:
        self.scope = scope
        #: Pairs of a collection that the result depends on, and a copy of what it held.
        self._live: list[Any] = []
        self._copies: list[Any] = []
        self._bindings: dict[tuple[int, str], tuple[Mapping[str, Any], str, object]] = {}
        self._tensors: list[torch.Tensor] = []
        self._arrays: list[Any] = []
        self._known: dict[int, tuple[object, str]] = {}
        self._modules = list(model.modules())
        self._paths = {id(each): path for path, each in model.named_modules()}
        self._paths |= {id(each): name for name, each in model.named_parameters()}
        #: The objects that it could not describe. With any, it holds only in this process.
        self.unknown: list[object] = []
        #: Whether it met no code but that of libraries.
        self.is_stock = True
        self._attributes = {
            path: self._describe_module(each, path)
            for path, each in model.named_modules(remove_duplicate=False)
        }
        for hooks in GLOBAL_HOOKS:
            self._watch(hooks)
            if not all(map(is_stock, hooks.values())):
                raise ArgumentError("a global hook would run only while tpo traces; remove it")
        libraries = [getattr(sys.modules.get(each), "__version__", "") for each in _VERSIONED]
        common = _digest([libraries, self._describe_registries()])
        self.digest = _digest([common, scope.blocks, self._attributes])
        #: A text for each block, which is equal for blocks that differ only in their numbering.
        #: And that numbering: each attribute that holds it, with its module's path in the block.
        self.kinds, self.numbering = self._sort_blocks(common)
        self._types = list(map(type, self._modules))
        self._states = self._states_of_tensors()

    def is_current(self) -> bool:
        """Quick enough for every call."""
        try:
            is_same = self._live == self._copies
        except (RuntimeError, ValueError):  # An array has been replaced, and == has no one answer.
            return False
        return (
            is_same
            and list(map(type, self._modules)) == self._types
            and all(names.get(name) is value for names, name, value in self._bindings.values())
            and self._states_of_tensors() == self._states
        )

    def _sort_blocks(self, common: str) -> tuple[dict[str, str], set[tuple[str, str]]]:
        blocks = self.scope.blocks
        found: dict[str, dict[tuple[str, str], str]] = {block: {} for block in blocks}
        values = defaultdict(list)
        for path, attributes in self._attributes.items():
            for block in blocks:
                if f"{path}.".startswith(f"{block}."):
                    for name, text in attributes.items():
                        key = path.removeprefix(block).lstrip("."), name
                        found[block][key] = text.replace(f"<{block}.", "<.")
                        values[key].append(text)
        numbering = {
            key
            for key, texts in values.items()
            if len(set(texts)) == len(texts) > 1 and all(map(str.isdigit, texts))
        }
        return {
            block: _digest([common, *((key, key in numbering or each[key]) for key in each)])
            for block, each in found.items()
        }, numbering

    def _describe_module(self, module: nn.Module, path: str) -> dict[str, str]:
        attributes, kind = own_attributes(module), None if path else self.scope.kind
        texts = {"class": self._describe(kind or own_class(module), 0)}
        texts["children"] = repr([(name, e is None) for name, e in module._modules.items()])
        texts["parameters"] = repr(
            [(name, e if e is None else e.shape) for name, e in module._parameters.items()]
        )
        self._watch(module._modules)
        for name, each in module._parameters.items():
            if each is None:
                self._bind(module._parameters, name)
        if kind is None:
            self._watch(vars(module))
        if path not in self.scope.hooked_outside:
            for name in HOOKS:
                self._watch(vars(module)[name])
                texts[name] = repr([self._describe(e, 0) for e in attributes[name].values()])
        for name, value in attributes.items():
            is_read = isinstance(value, (*_PLAIN, torch.Tensor)) or name in ("config", "_buffers")
            if name in _MODULE_KEYS or not (kind is None or is_read):
                continue
            if kind is not None:
                if name.startswith("_") and name != "_buffers":
                    continue
                self._bind(vars(module), name)
            texts[name] = self._describe(value, 0)
        return texts

    def _describe_registries(self) -> list[str]:
        if (modeling := sys.modules.get("transformers.modeling_utils")) is None:
            return []
        functions = modeling.ALL_ATTENTION_FUNCTIONS
        return [self._describe(e, 0) for e in (functions._global_mapping, functions._local_mapping)]

    def _describe(self, value: Any, depth: int) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) in self._paths:
            return f"<{join(self._paths[id(value)], '>')}"
        if isinstance(value, MethodType):
            return self._describe(value.__func__, depth) + self._describe(value.__self__, depth)
        if id(value) not in self._known:
            self._known[id(value)] = value, "itself"
            text = repr(list(self._parts_of(value, depth)))
            self._known[id(value)] = value, _digest(text)
        return self._known[id(value)][1]

    def _parts_of(self, value: Any, depth: int) -> Iterator[object]:
        again = functools.partial(self._describe, depth=depth)
        if isinstance(value, torch.Tensor):
            yield from self._parts_of_tensor(value)
        elif isinstance(value, list | tuple | set | frozenset | dict):
            if isinstance(value, list | set | dict):
                self._watch(value)
            if isinstance(value, dict):
                yield [(again(key), again(each)) for key, each in dict.items(value)]
            else:
                yield (list if isinstance(value, list | tuple) else sorted)(map(again, value))
        elif isinstance(value, FunctionType):
            yield from self._parts_of_function(value, depth)
        elif isinstance(value, type):
            yield from self._parts_of_class(value, depth)
        elif isinstance(value, functools.partial):
            yield again(value.func), again(value.args), again(value.keywords)
        elif isinstance(value, property | staticmethod | classmethod):
            yield again(value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, ModuleType):
            yield value.__name__
        elif inspect.isroutine(value):
            yield getattr(value, "__name__", ""), again(getattr(value, "__wrapped__", None))
        else:
            yield from self._parts_of_object(value, depth)

    def _parts_of_tensor(self, tensor: torch.Tensor) -> Iterator[object]:
        yield tensor.shape, tensor.dtype, tensor.requires_grad
        if type(tensor) is torch.Tensor and not tensor.is_meta and not tensor.requires_grad:
            self._tensors.append(tensor)
            yield hashlib.sha256(_bytes_of(tensor)).digest()

    def _parts_of_object(self, value: Any, depth: int) -> Iterator[object]:
        kind = type(value)
        yield kind.__module__, kind.__qualname__
        if isinstance(value, logging.Logger | torch.device) or kind.__module__ == "typing":
            return
        if hasattr(kind, "tobytes"):
            self._arrays.append(value)
            yield value.tobytes()
        elif is_config(value):
            self._watch(vars(value))
            keys = sorted(vars(value).keys() - _IDLE_KEYS)
            yield [(key, self._describe(vars(value)[key], depth)) for key in keys]
        elif isinstance(value, torch._ops.OperatorBase | torch._ops.OpOverloadPacket):
            yield str(value)
        elif kind.__module__.startswith("transformers.") and not isinstance(value, nn.Module):
            return
        elif depth < _MOST_DEPTH and hasattr(value, "__dict__"):
            yield self._describe(kind, depth), self._describe(vars(value), depth + 1)
        else:
            self.unknown.append(value)

    def _parts_of_class(self, kind: type, depth: int) -> Iterator[object]:
        for base in kind.__mro__:
            yield base.__module__, base.__qualname__
            names = [name for name in vars(base) if name not in _IDLE_METHODS]
            if _is_fixed(base.__module__):
                names = ["forward"] * issubclass(base, nn.Module)
            elif "forward" not in names:
                names.append("forward")
            is_own = base.__module__.partition(".")[0] not in _LIBRARIES
            for name in names:
                is_special = name.startswith("__") and name not in ("__call__", "__getattr__")
                if not is_special or (is_own and inspect.isfunction(vars(base)[name])):
                    yield name, self._describe(self._bind(vars(base), name), depth)

    def _parts_of_function(self, function: FunctionType, depth: int) -> Iterator[object]:
        again = functools.partial(self._describe, depth=depth)
        yield origin_of(function), function.__qualname__
        yield again(getattr(function, "__wrapped__", None))
        if _is_fixed(origin_of(function)) and not origin_of(function).startswith("torch.nn.mod"):
            return
        self.is_stock &= origin_of(function).partition(".")[0] in _LIBRARIES
        codes = list(_codes_in(function.__code__))
        for code in codes:
            constants = [e for e in code.co_consts if not isinstance(e, CodeType)]
            yield code.co_code, code.co_names, code.co_firstlineno, list(map(again, constants))
        yield again(function.__defaults__), again(function.__kwdefaults__)
        names = sorted({name for code in codes for name in code.co_names})
        found = [self._bind(function.__globals__, e) for e in names if e in function.__globals__]
        found += [self._bind(_Cell(each), "") for each in function.__closure__ or ()]
        seen: set[int] = set()
        for value in found:  # It grows by what may be read from a Python module, as `F.silu` is.
            yield again(value)
            if isinstance(value, ModuleType) and id(value) not in seen:
                seen.add(id(value))
                if value.__name__.partition(".")[0] not in sys.stdlib_module_names:
                    found += [self._bind(vars(value), e) for e in names if e in vars(value)]

    def _watch(self, live: Any) -> None:
        self._live.append(live)
        self._copies.append(_plain_copy(live))

    def _bind(self, names: Any, name: str) -> Any:
        owner = id(names) if isinstance(names, dict) else len(self._bindings)
        return self._bindings.setdefault((owner, name), (names, name, names.get(name)))[2]

    def _states_of_tensors(self) -> list[object]:
        """A write through `.data` changes no version. Values on a GPU cannot be read without
        waiting for it, and a large tensor only has a sample of them compared."""
        return [
            _bytes_of(each)
            if each.is_cpu and each.numel() <= _MOST_COMPARED_VALUES
            else (
                each.data_ptr(),
                each.is_inference() or each._version,
                each.is_cpu and _bytes_of(_sample_of(each)),
            )
            for each in self._tensors
        ] + [each.tobytes() for each in self._arrays]


class _Cell:
    """A closure's variable, read as a namespace is."""

    def __init__(self, cell: Any) -> None:
        self._cell = cell

    def get(self, _name: str) -> object:
        try:
            return self._cell.cell_contents
        except ValueError:
            return None


def _sample_of(tensor: torch.Tensor) -> torch.Tensor:
    step = tensor.numel() // _MOST_COMPARED_VALUES | 1
    return tensor.take(torch.arange(0, tensor.numel(), step, device="cpu"))


def _bytes_of(tensor: torch.Tensor) -> bytes:
    """Of a copy, since a storage that numpy has viewed can never be resized."""
    copied = tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
    return copied.view(-1).view(torch.uint8).numpy().tobytes()


def _plain_copy(live: Any) -> Any:
    """A subclass may make its values anew on each read."""
    if isinstance(live, dict):
        return dict(dict.items(live))
    return set(live) if isinstance(live, set) else list(live)


def _is_fixed(origin: str) -> bool:
    return origin.partition(".")[0] in _LIBRARIES and not origin.startswith(_PATCHED)


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _codes_in(each)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
