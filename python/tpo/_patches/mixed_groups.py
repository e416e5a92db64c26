"""Lets plain parameters share an optimizer's group with tpo's, and be clipped with them.

The foreach and fused forms refuse the mixture outside `implicit_replication`. No hook runs after a
step that raises, so hooks could not switch that off again, and the class's `step` is wrapped.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.experimental import implicit_replication
from torch.optim.optimizer import Optimizer

from tpo._sharding.mesh import groups_of
from tpo._sharding.whole import whole_of


@functools.cache
def install() -> None:
    add = Optimizer.add_param_group

    # The constructor calls it too, so before a scheduler takes hold of `step`.
    @functools.wraps(add)
    def wrapped(optimizer: Any, param_group: dict[str, Any]) -> None:
        add(optimizer, param_group)
        if groups_of(optimizer.param_groups[-1]["params"]):
            _wrap_step(optimizer.__class__)

    Optimizer.add_param_group = wrapped  # type: ignore[method-assign,assignment]
    _wrap_clipping(torch.nn.utils.clip_grad)


def _wrap_clipping(clipping: Any) -> None:
    measure, scale = clipping._get_total_norm, clipping._clip_grads_with_norm_

    @functools.wraps(measure)
    def get_total_norm(tensors: Any, *arguments: Any, **keywords: Any) -> Any:
        norms = [measure(each, *arguments, **keywords) for each in _sort(tensors)]
        if len(norms) == 1:
            return norms[0]
        return measure(list(map(whole_of, norms)), *arguments, **keywords)

    @functools.wraps(scale)
    def clip_grads_with_norm(parameters: Any, *arguments: Any, **keywords: Any) -> None:
        for each in _sort(parameters):
            scale(each, *arguments, **keywords)

    clipping._get_total_norm, clipping._clip_grads_with_norm_ = get_total_norm, clip_grads_with_norm


def _sort(given: Any) -> list[list[torch.Tensor]]:
    """One list, unless tpo's tensors and plain ones are mixed."""
    tensors = [given] if isinstance(given, torch.Tensor) else list(given)
    plain = [each for each in tensors if not isinstance(each, DTensor)]
    if not plain or not groups_of(tensors):
        return [tensors]
    return [plain, [each for each in tensors if isinstance(each, DTensor)]]


@functools.cache
def _wrap_step(kind: Any) -> None:
    step = kind.step

    @functools.wraps(step)
    def wrapped(optimizer: Optimizer, *arguments: Any, **keywords: Any) -> Any:
        if not _is_mixed(optimizer):
            return step(optimizer, *arguments, **keywords)
        with implicit_replication():
            return step(optimizer, *arguments, **keywords)

    kind.step = wrapped


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _is_mixed(optimizer: Optimizer) -> bool:
    for options in optimizer.param_groups:
        kinds = set(map(type, options["params"]))
        if DTensor in kinds and len(kinds) > 1 and groups_of(options["params"]):
            return True
    return False
