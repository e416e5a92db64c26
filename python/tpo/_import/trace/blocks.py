"""Traces the first block of each kind, and only marks where the others run."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from tpo._import.modules import join
from tpo._import.nodes import Boundary, Parameter, Unknown
from tpo._import.survey import Survey
from tpo._import.trace.markers import like, mark
from tpo._import.trace.twin import Twin


class Blocks:
    def __init__(self, twin: Twin, survey: Survey) -> None:
        self._twin, self._kinds = twin, survey.kinds
        #: By kind and further arguments: the traced block, its results, and those arguments.
        self._traced: dict[object, tuple[str, Any, Any, Any]] = {}
        for path in survey.kinds:
            twin.hide(path, survey.numbering)
            twin.modules[path]._compiled_call_impl = functools.partial(self._call, path)
        self._always_traces = twin.hidden_reads > 0

    def give_parameters(self, top: str = "") -> None:
        """To a block, or to all modules outside the blocks."""
        inside = {path for block in self._kinds if not top for path, _ in self._twin.under(block)}
        slots = [
            (module._parameters, name, each, Parameter(join(path, name)))
            for path, module in self._twin.under(top)
            for name, each in module._parameters.items()
            if each is not None and path not in inside
        ]
        marked = mark([slot[3] for slot in slots], [], [like(e[2]) for e in slots]) if slots else []
        for (parameters, name, *_), each in zip(slots, marked, strict=True):
            parameters[name] = each

    def _call(self, path: str, /, *args: Any, **kwargs: Any) -> Any:
        flat, structure = tree_flatten((args, kwargs))
        first = _first_tensor(flat)
        (flat[first],) = mark(Boundary(path, True), [flat[first]], [like(flat[first])])
        others = [_identify(each) for each in flat[:first] + flat[first + 1 :]]
        key = self._kinds[path], repr(structure), repr(like(flat[first])), *others
        if key in self._traced:
            model, results, shape, _ = self._traced[key]
            results = [
                mark(Unknown(), [], [like(each)])[0] if torch.is_tensor(each) else each
                for each in results
            ]
            operand = flat[first]
        else:
            self.give_parameters(path)
            reads = self._twin.hidden_reads
            args, kwargs = tree_unflatten(flat, structure)
            results, shape = tree_flatten(self._twin.modules[path]._call_impl(*args, **kwargs))
            if reads == self._twin.hidden_reads and not self._always_traces:
                self._traced[key] = path, list(results), shape, flat
            model, operand = None, results[_first_tensor(results)]
        first = _first_tensor(results)
        (results[first],) = mark(Boundary(path, False, model), [operand], [like(results[first])])
        return tree_unflatten(results, shape)


def _first_tensor(values: list[Any]) -> int:
    return next(index for index, each in enumerate(values) if isinstance(each, torch.Tensor))


def _identify(value: object) -> object:
    if isinstance(value, torch.Tensor):
        return id(value), value._version
    is_plain = isinstance(value, int | float | str | torch.SymInt | None)
    return repr(value) if is_plain else id(value)
