"""Makes the sharded copy of a model."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor

from tpo._import.modules import find_blocks, is_config, own_dtype
from tpo._operators.compiling import check_options
from tpo._sharding.agreement import all_or_none, require_same_values
from tpo._sharding.hooks import refuse_gradient_hooks
from tpo._sharding.inner import inner_forward
from tpo._sharding.layout import Layout, make_parameter
from tpo._sharding.originals import note_copied
from tpo._sharding.slices import fill
from tpo.compiler import Option
from tpo.errors import ArgumentError, Error
from tpo.group import Group, GroupLike
from tpo.models._arguments import Reader
from tpo.models._calls import Call, Settings
from tpo.models._causal_lm import ShardedCausalLM
from tpo.models._cloning import clone, derive, replace_parameters, stand_in
from tpo.models._examples import Examples, split_examples
from tpo.models._language import State, Variant, find_stock_class
from tpo.models._stack import BlockForward, ShardedStack, Stack

#: Where other groups may hold copies. Each cut leaves one collective with less to hide under.
_LAYERS_PER_CALL = 4


def shard(
    model: nn.Module,
    group: GroupLike = None,
    *,
    compute_dtype: torch.dtype | None = None,
    layers_per_call: int | None = None,
    example_inputs: Examples | None = None,
    blocks: str | None = None,
    drop_padding: bool = False,
    **options: Option,
) -> Any:
    """A model of the same class, with this rank's slices. All ranks call this together.

    `model` is left as it is. The parameters keep their names, their types and whether they are
    frozen. `compute_dtype` defaults to autocast's type or else to theirs. `options` are those of
    `tpo.compile`, such as `max_tokens`, `strategy` and `recompute`.

    One of transformers' causal language models is compiled whole. DDP and FSDP communicate between
    calls of `layers_per_call` layers; a group of the whole job makes one call.

    Of any other model, each module in the list at the path `blocks` is compiled, by default in the
    list with the most weights. It is called once with `example_inputs`, a tuple of arguments or a
    dictionary of keywords, which a transformers model that takes token ids does not need.
    With `drop_padding`, the tokens that a mask hides are not computed, and leave a block as zeros.
    """
    group = Group.of(group)
    _ = group.gpu_name  # The ranks ask for it together, before one of them can refuse.
    with all_or_none([group]):
        sources = _check_sources(model, options)
        dtype = compute_dtype or own_dtype(model)
        settings = Settings(dtype, options, bool(options.pop("no_dropout", False)))
        kind: Any = type(model)
        if blocks is None and (stock := find_stock_class(model)):
            result = clone(model, derive(kind, stock, ShardedCausalLM))
            result._state = State(stock, group, settings, _choose_cut(group, layers_per_call))
            calls, inside = result._state.calls_for(result, Variant()), result
            result._state.forget()
        else:
            if layers_per_call not in (None, 1):
                raise ArgumentError("each block of this model is one call; omit layers_per_call")
            result = clone(model, derive(kind, kind, ShardedStack))
            result.group, result._settings = group, settings
            calls, inside = _rehearse(result, blocks, example_inputs, Reader(drop_padding))
        replace_parameters(result, _slice(inside, result, calls, group))
        for module in list(inside.modules())[1:]:
            is_block = isinstance(vars(module).get("forward"), BlockForward)
            if not is_block and next(module.parameters(), None) is not None:
                stand_in(module, inner_forward)
    require_same_values(group, sources)
    note_copied(sources.values())
    result._join(group)
    result.compute_dtype, result._settings = compute_dtype, settings
    result._stack_as([stack for call in calls for stack in call.stacks()])
    return result


def _check_sources(model: object, options: Mapping[str, Option]) -> dict[str, nn.Parameter]:
    check_options(options)
    if partial := options.keys() & {"layers", "layer_range", "ends", "no_loss"}:
        raise ArgumentError(f"{min(partial)} follows from the model and the call; leave it out")
    if not isinstance(model, nn.Module) or not (sources := dict(model.named_parameters())):
        raise ArgumentError(f"tpo.shard takes a module with parameters, not {type(model).__name__}")
    for name, source in sources.items():
        if isinstance(source, DTensor):
            raise ArgumentError(f"{name} is sharded already; call tpo.shard once, before FSDP")
        if type(source) is not nn.Parameter or source.element_size() < 2:
            raise ArgumentError(f"{name} is quantized, which tpo does not run; load it as bfloat16")
        refuse_gradient_hooks(name, source)
    return sources


def _choose_cut(group: Group, layers_per_call: int | None) -> int:
    if layers_per_call is None:
        is_alone = group.process_group is None or group.size == dist.get_world_size()
        return 2**31 if is_alone else _LAYERS_PER_CALL
    if type(layers_per_call) is not int or layers_per_call < 1:
        raise ArgumentError(f"layers_per_call must be a positive integer, not {layers_per_call!r}")
    return layers_per_call


def _rehearse(
    model: Any, path: str | None, examples: Examples | None, reader: Reader
) -> tuple[list[Call], Any]:
    """Runs a stack's own code once, to see what it passes to its blocks. Also gives their list."""
    path = find_blocks(model) if path is None else path
    blocks = dict(model.named_modules()).get(path)
    if path is None or not isinstance(blocks, nn.ModuleList | nn.Sequential):
        raise ArgumentError(
            f"{type(model).__name__} has no ModuleList of blocks{f' at {path}' * bool(path)}; give "
            "its path as blocks, or use tpo.nn"
        )
    inside, device = set(blocks.modules()), model.group.device
    copies = {
        id(each): _copy_to(each, device)
        for module in model.modules()
        for each in module.parameters(recurse=False)
        if module not in inside
    }
    if any(id(each) in copies for each in blocks.parameters()):
        raise ArgumentError(f"{path} shares a parameter with the rest of the model; untie it")
    replace_parameters(model, copies)
    for module in model.modules():
        _prepare(module, device, model._settings.allows_dropout)
    model._stack = stack = Stack(path, reader)
    for block in blocks.children():
        if next(block.parameters(), None) is not None:
            stand_in(block, BlockForward(model, block))
    args, kwargs = split_examples(model, examples, device)
    saved = [(each, each.clone()) for each in model.buffers()]
    stack.is_rehearsal = True
    with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        try:
            model.forward(*args, **kwargs)
        except (TypeError, ValueError) as error:
            if examples is not None or isinstance(error, Error):
                raise
            raise ArgumentError(
                f"{type(model).__name__} needs more than token ids; give example_inputs"
            ) from error
        for each, value in saved:
            each.copy_(value)
    stack.is_rehearsal = False
    stack.forget()
    if not stack.latest:
        raise ArgumentError(f"the model calls no module of {path}; give blocks, or example_inputs")
    return list(stack.latest.values()), blocks


def _prepare(module: Any, device: torch.device, omits_dropout: bool) -> None:
    for name, each in module.named_buffers(recurse=False):
        module._buffers[name] = each.to(device)
    if omits_dropout and isinstance(module, nn.modules.dropout._DropoutNd):
        module.p = 0.0
    if isinstance(module, nn.TransformerEncoder):
        module.use_nested_tensor = False
    if is_config(config := vars(module).get("config")):
        config.use_cache = False
        # These make masks of their own kinds.
        if any(each in str(config._attn_implementation) for each in ("flash", "flex")):
            config._attn_implementation_internal = "sdpa"


def _copy_to(source: torch.Tensor, device: torch.device) -> nn.Parameter:
    """One from the meta device is NaN, until a state is loaded."""
    whole = torch.full_like(source, math.nan, device=device) if source.is_meta else source.detach()
    return nn.Parameter(whole.to(device, copy=True), source.requires_grad)


def _slice(inside: nn.Module, model: nn.Module, calls: Sequence[Call], group: Group) -> Any:
    """For the id of each parameter of `inside`, this rank's slice. One that no plan takes stays
    whole, and a tied one is stored as its first user takes it."""
    dimensions: dict[int, int | None] = {}
    for call in calls:
        for name, dimension in call.preferred_dimensions():
            dimensions.setdefault(id(model.get_parameter(name)), dimension)
    slices = {}
    for source in inside.parameters():
        layout = Layout(tuple(source.shape), dimensions.get(id(source)), ())
        slices[id(source)] = make_parameter(layout, group, source.dtype)
        slices[id(source)].requires_grad_(source.requires_grad)
        if not source.is_meta:  # Otherwise it stays NaN, until a state is loaded.
            fill(slices[id(source)], source)
    return slices
