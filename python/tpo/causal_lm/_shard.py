"""Makes the sharded copy of a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor

from tpo._operators.compiling import check_options
from tpo._sharding.agreement import all_or_none, require_same_values
from tpo._sharding.hooks import refuse_gradient_hooks
from tpo._sharding.layout import make_parameter
from tpo._sharding.originals import note_copied
from tpo._sharding.slices import fill
from tpo.causal_lm._audit import stock_class_of
from tpo.causal_lm._cloning import clone, derive
from tpo.causal_lm._model import (
    ShardedCausalLM,
)
from tpo.causal_lm._state import Settings, State
from tpo.compiler import Option
from tpo.errors import ArgumentError
from tpo.group import Group, GroupLike

#: Where other groups may hold copies. Each cut leaves one collective with less to hide under.
_LAYERS_PER_CALL = 4


def shard(
    model: nn.Module,
    group: GroupLike = None,
    *,
    compute_dtype: torch.dtype | None = None,
    layers_per_call: int | None = None,
    **options: Option,
) -> Any:
    """A model of the same class, with this rank's slices. All ranks call this together.

    `model` is left as it is. The parameters keep their names, their types and whether they are
    frozen. `compute_dtype` defaults to autocast's type or else to theirs. DDP and FSDP communicate
    between calls of `layers_per_call` layers; a group of the whole job makes one call. `options`
    are those of `tpo.compile`, such as `max_tokens`, `strategy` and `recompute`.
    """
    group = Group.of(group)
    _ = group.gpu_name  # The ranks ask for it together, before one of them can refuse.
    with all_or_none([group]):
        stock, sources = stock_class_of(model), dict(model.named_parameters())
        _check_sources(sources, options)
        dtype = compute_dtype or max(sources.values(), key=torch.Tensor.numel).dtype
        settings = Settings(stock, dtype, _choose_cut(group, layers_per_call), options)
        state = State()
        state.refresh(model, group, settings)
        layouts = {
            id(model.get_parameter(span.names[name])): layout
            for span in state.spans
            for name, layout in span.layouts.items()
        }
        slices: dict[int, Any] = {}
        for source in sources.values():
            parameter = make_parameter(layouts[id(source)], group, source.dtype)
            slices[id(source)] = parameter.requires_grad_(source.requires_grad)
            if not source.is_meta:  # Otherwise it stays NaN, until a state is loaded.
                fill(parameter, source)
        classes: Any = type(model), stock, ShardedCausalLM
        result = clone(model, derive(*classes), slices)
    require_same_values(group, sources)
    note_copied(sources.values())
    result._join(group)
    result.compute_dtype, result._settings = compute_dtype, settings
    result._state = State(state.description, state.spans)
    result._stack_as([stack for span in state.spans for stack in span.stacks(group.rank)])
    return result


def _check_sources(sources: Mapping[str, torch.Tensor], options: Mapping[str, Option]) -> None:
    check_options(options)
    if partial := options.keys() & {"layers", "layer_range", "ends", "no_loss"}:
        raise ArgumentError(f"{min(partial)} follows from the model and the call; leave it out")
    for name, source in sources.items():
        if isinstance(source, DTensor):
            raise ArgumentError(f"{name} is sharded already; call tpo.shard once, before FSDP")
        refuse_gradient_hooks(name, source)


def _choose_cut(group: Group, layers_per_call: int | None) -> int:
    if layers_per_call is None:
        is_alone = group.process_group is None or group.size == dist.get_world_size()
        return 2**31 if is_alone else _LAYERS_PER_CALL
    if type(layers_per_call) is not int or layers_per_call < 1:
        raise ArgumentError(f"layers_per_call must be a positive integer, not {layers_per_call!r}")
    return layers_per_call
