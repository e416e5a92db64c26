"""Remembers the plain parameters that DTensors were made from, for as long as those live."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from tpo._sharding.autograd import leaves_under
from tpo.errors import ArgumentError

#: With the DTensor, if that has taken its place in a module.
_originals: Any = WeakIdKeyDictionary()


def note_copied(parameters: Iterable[torch.Tensor]) -> None:
    for each in parameters:
        _originals.setdefault(each, None)


def note_replaced(parameter: torch.Tensor, copy: torch.Tensor) -> None:
    _originals[parameter] = copy


def copy_of(parameter: torch.Tensor) -> Any:
    """What has replaced it in one module, for another that is tied to that. Otherwise None."""
    return _originals.get(parameter)


def refuse_originals(trained: Sequence[torch.Tensor]) -> None:
    """Before an optimizer's first step."""
    held = [each for each in trained if each in _originals]
    if any(each.requires_grad for each in held) and all(each.grad is None for each in held):
        raise ArgumentError(
            "the optimizer holds the original's parameters, which get no gradients; make it from "
            "those of the sharded module"
        )
    if {id(copy_of(each)) for each in held} & set(map(id, trained)):
        raise ArgumentError(
            "sequence_parallel has replaced a parameter that another module shares; apply it to "
            "that module too"
        )


@torch.compiler.disable  # type: ignore[untyped-decorator]
def refuse_dependence(result: object) -> None:
    """Code of the user's can reach the original through any object or global, unlike its copy."""
    if _originals and any(leaf in _originals for leaf in leaves_under(result)):
        raise ArgumentError(
            "a hook, a loss or a forward of your own uses the original model's parameters, "
            "which would get the gradient; give it the model that tpo.shard returned"
        )
