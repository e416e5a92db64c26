"""Makes the sharded copy of a model."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor

from tpo._import.modules import find_blocks, is_config, own_dtype
from tpo._operators.compiling import check_options
from tpo._patches import integrations
from tpo._sharding.agreement import all_or_none, require_same_values
from tpo._sharding.hooks import refuse_gradient_hooks
from tpo._sharding.inner import inner_forward
from tpo._sharding.layout import Layout, make_parameter
from tpo._sharding.originals import note_copied
from tpo._sharding.slices import fill
from tpo.compiler import Option
from tpo.errors import ArgumentError, Error
from tpo.group import Group, GroupLike
from tpo.models._adapters import (
    adapter_dimensions,
    is_peft_model,
    require_linears,
    require_plain_lora,
    wrap_like,
)
from tpo.models._arguments import Reader
from tpo.models._calls import Call, Settings
from tpo.models._causal_lm import BackboneForward, ShardedCausalLM
from tpo.models._cloning import clone, derive, replace_parameters, stand_in
from tpo.models._examples import Examples, split_examples
from tpo.models._language import Variant, find_stock_class
from tpo.models._stack import BlockForward, ShardedStack, Stack
from tpo.models._state import State

#: Where other groups may hold copies. Each cut leaves one collective with less to hide under.
_LAYERS_PER_CALL = 4
#: Otherwise, a call's gradients are all made before any is handed over, and before it frees what
#: it has saved. So a call holds about this much of a rank's weights, or more to keep overlap.
_CALL_BYTES, _FEWEST_OVERLAPPED_LAYERS = 1 << 30, 8
#: The head's block keeps a GPU's GEMMs efficient, also where each rank has few columns.
_HEAD_TOKENS = {"cuda": 2048, "cpu": 256}
_HEAD_TOKENS_PER_RANK = {"cuda": 512, "cpu": 0}


def shard(
    model: nn.Module,
    group: GroupLike = None,
    *,
    compute_dtype: torch.dtype | None = None,
    layers_per_call: int | None = None,
    example_inputs: Examples | None = None,
    blocks: str | None = None,
    drop_padding: bool = False,
    head_tokens: int | None = None,
    **options: Option,
) -> Any:
    """A model of the same class, with this rank's slices. All ranks call this together.

    `model` is left as it is. The parameters keep their names, their types and whether they are
    frozen. `compute_dtype` defaults to autocast's type or else to theirs. `options` are those of
    `tpo.compile`, such as `max_tokens`, `strategy` and `recompute`.

    One of transformers' causal language models is compiled whole. DDP and FSDP communicate between
    calls of `layers_per_call` layers. Its head runs on `head_tokens` tokens at a time.

    Of a PEFT model with LoRA, it shards the model inside.

    Of any other model, each module in the list at the path `blocks` is compiled, by default in the
    list with the most weights. It is called once with `example_inputs`, a tuple of arguments or a
    dictionary of keywords, which a transformers model that takes token ids does not need.
    With `drop_padding`, the tokens that a mask hides are not computed, and leave a block as zeros.
    """
    group = Group.of(group)
    _ = group.gpu_name, group.links  # The ranks ask together, before one of them can refuse.
    if is_peft_model(model):
        wrapper: Any = model
        with all_or_none([group]):
            require_plain_lora(wrapper.peft_config.values(), bool(options.get("no_dropout")), False)
        inner = shard(
            wrapper.get_base_model(),
            group,
            compute_dtype=compute_dtype,
            layers_per_call=layers_per_call,
            example_inputs=example_inputs,
            blocks=blocks,
            drop_padding=drop_padding,
            head_tokens=head_tokens,
            **options,
        )
        return wrap_like(model, inner)
    with all_or_none([group]):
        sources = _check_sources(model, options)
        # transformers holds adapters without PEFT's wrappers.
        configs = vars(model).get("peft_config", {}).values()
        require_plain_lora(configs, bool(options.get("no_dropout")), is_sharded=False)
        require_linears(model)
        dtype = compute_dtype or own_dtype(model)
        settings = Settings(dtype, options, bool(options.pop("no_dropout", False)))
        kind: Any = type(model)
        if blocks is None and (stock := find_stock_class(model)):
            result = clone(model, derive(kind, stock, ShardedCausalLM))
            cut = _choose_cut(model, group, layers_per_call)
            result._state = State(stock, group, settings, cut)
            result._head_tokens = _choose_head_tokens(group, head_tokens)
            calls = list(result._state.pipeline_for(result, Variant()).calls)
            inside = _copy_own_heads(result, calls, group)
            result._state.forget()
        else:
            if head_tokens is not None:
                raise ArgumentError("only a causal language model has a head; omit head_tokens")
            if layers_per_call not in (None, 1):
                raise ArgumentError("each block of this model is one call; omit layers_per_call")
            result = clone(model, derive(kind, kind, ShardedStack))
            result.group, result._settings = group, settings
            calls, inside = _rehearse(result, blocks, example_inputs, Reader(drop_padding))
        replace_parameters(result, _slice(inside, result, calls, group))
        for module in list(inside.modules())[1:]:
            is_block = isinstance(vars(module).get("forward"), BlockForward)
            if not is_block and next(module.parameters(), None) is not None:
                is_backbone = isinstance(result, ShardedCausalLM) and module is result.base_model
                stand_in(module, BackboneForward(result) if is_backbone else inner_forward)
    require_same_values(group, sources)
    note_copied(sources.values())
    result._join(group)
    result.compute_dtype, result._settings = compute_dtype, settings
    result._stack_as([stack for call in calls for stack in call.stacks()])
    integrations.install()
    return result


def shard_like(model: nn.Module, other: Any) -> Any:
    """With the group and the settings of a sharded model."""
    settings, is_causal = other._settings, isinstance(other, ShardedCausalLM)
    return shard(
        model,
        other.group,
        compute_dtype=other.compute_dtype,
        layers_per_call=other._state.layers_per_call if is_causal else None,
        head_tokens=other._head_tokens if is_causal else None,
        **{**settings.options, "no_dropout": settings.allows_dropout},
    )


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


def _choose_cut(model: nn.Module, group: Group, layers_per_call: int | None) -> int:
    if layers_per_call is not None:
        return _require_positive("layers_per_call", layers_per_call)
    if group.process_group is not None and group.size != dist.get_world_size():
        return _LAYERS_PER_CALL
    if (path := find_blocks(model)) is None:
        return 1
    blocks = model.get_submodule(path)
    count, size = len(blocks._modules), sum(each.nbytes for each in blocks.parameters())
    most = -(-count // -(-size // (group.size * _CALL_BYTES)))
    if group.size > 1:
        return max(most, _FEWEST_OVERLAPPED_LAYERS)
    return max(each for each in range(1, most + 1) if count % each == 0)  # Equal calls, one plan.


def _choose_head_tokens(group: Group, given: int | None) -> int:
    if given is not None:
        return _require_positive("head_tokens", given)
    kind = group.device.type
    return max(_HEAD_TOKENS[kind], _HEAD_TOKENS_PER_RANK[kind] * group.size)


def _require_positive(name: str, count: object) -> int:
    if type(count) is not int or count < 1:
        raise ArgumentError(f"{name} must be a positive integer, not {count!r}")
    return count


def _copy_own_heads(model: Any, calls: Sequence[Call], group: Group) -> nn.Module:
    """A child that no plan takes, such as a value head, stays PyTorch's, with a whole copy on each
    rank. Returns a module of all the rest."""
    taken = {id(model.get_parameter(name)) for call in calls for name in call.sources}
    inside = nn.Module()
    copies: dict[int, nn.Parameter] = {}
    inside._parameters.update(model._parameters)
    for name, child in model.named_children():
        if any(id(each) in taken for each in child.parameters()):
            inside._modules[name] = child
            continue
        copies |= {id(each): _copy_to(each, group.device) for each in child.parameters()}
        for module in child.modules() if any(True for _ in child.parameters()) else ():
            _prepare(module, group.device, omits_dropout=False)
    replace_parameters(model, copies)
    return inside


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
    forked = torch.random.fork_rng([device] if device.type == "cuda" else [])
    with torch.no_grad(), forked, _with_padding_token(model):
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


@contextlib.contextmanager
def _with_padding_token(model: Any) -> Iterator[None]:
    """A reward model takes no batch without one, and its user may set that only later."""
    is_classifier = type(model).__name__.endswith("ForSequenceClassification")
    config = model.config.get_text_config() if is_classifier else None
    if config is None or getattr(config, "pad_token_id", 0) is not None:
        yield
        return
    config.pad_token_id = 0
    try:
        yield
    finally:
        config.pad_token_id = None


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
    dimensions = adapter_dimensions(inside, lambda each: dimensions.get(id(each))) | dimensions
    slices = {}
    for source in inside.parameters():
        layout = Layout(tuple(source.shape), dimensions.get(id(source)), ())
        slices[id(source)] = make_parameter(layout, group, source.dtype)
        slices[id(source)].requires_grad_(source.requires_grad)
        if not source.is_meta:  # Otherwise it stays NaN, until a state is loaded.
            fill(slices[id(source)], source)
    return slices
