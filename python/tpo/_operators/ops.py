"""The operators `tpo::forward` and `tpo::backward`, and their autograd formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from tpo._operators.cache import find_cache
from tpo._operators.ordering import keep_in_order
from tpo._operators.variant import Variant
from tpo._patches import handover
from tpo._sharding.slices import like, locals_of
from tpo._sharding.whole import whole_of
from tpo.errors import ArgumentError

#: Ranks check each launch against each other on the host, which a replay would skip.
_TAGS = (torch.Tag.cudagraph_unsafe,)


def run_forward(
    key: str,
    dtype: torch.dtype,
    trained: str | None,
    shards: list[int],
    lengths: list[int],
    tag: torch.Tensor,
    inputs: list[torch.Tensor],
    parameters: list[torch.Tensor],
) -> list[torch.Tensor]:
    """As `Variant.forward`. A rank that goes on after a refusal has a tag of its own."""
    cache, (caller, content) = find_cache(key), tag.tolist()
    cache.latest = dtype, trained is not None
    refusals = cache.refusals.pop(caller, 0)
    try:
        variant = cache.variant(dtype, trained)
        return variant.forward(shards, lengths, inputs, parameters, (caller, content ^ refusals))
    except ArgumentError:
        cache.refusals[caller] = refusals + 1
        raise


def _run_backward(
    key: str,
    dtype: torch.dtype,
    trained: str,
    shards: list[int],
    lengths: list[int],
    kept: list[torch.Tensor],
    parameters: list[torch.Tensor],
    gradients: list[torch.Tensor],
) -> list[torch.Tensor]:
    """The gradients of the plan's inputs, and then those of its parameters."""
    return (
        find_cache(key)
        .variant(dtype, trained)
        .backward(shards, lengths, kept, parameters, gradients)
    )


_forward = torch.library.custom_op("tpo::forward", run_forward, mutates_args=(), tags=_TAGS)
_backward = torch.library.custom_op("tpo::backward", _run_backward, mutates_args=(), tags=_TAGS)


@_forward.register_fake
def _fake_forward(
    key: str, dtype: torch.dtype, trained: str | None, shards: list[int], *_: Any
) -> list[torch.Tensor]:
    for operator in (torch.ops.tpo.forward, torch.ops.tpo.backward):
        keep_in_order(operator.default)
    return find_cache(key).variant(dtype, trained).allocate_forward(shards)


@_backward.register_fake
def _fake_backward(
    key: str, dtype: torch.dtype, trained: str, shards: list[int], *rest: Any
) -> list[torch.Tensor]:
    _lengths, _kept, parameters, _gradients = rest
    return find_cache(key).variant(dtype, trained).allocate_backward(shards, parameters)


def _set_up_context(ctx: Any, inputs: tuple[Any, ...], output: list[torch.Tensor]) -> None:
    key, dtype, trained, shards, lengths, _tag, activations, parameters = inputs
    if trained is None:
        raise ArgumentError("an inference plan has no gradient; say which parameters are trained")
    ctx.call = key, dtype, trained, shards, lengths
    ctx.variant = variant = find_cache(key).variant(dtype, trained)
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(
        *(each for index, each in enumerate(output) if index not in variant.graded_outputs)
    )
    # Hooks on saved tensors, such as for offloading, take no DTensor.
    ctx.held = parameters if parameters and isinstance(parameters[0], DTensor) else ()
    ctx.versions = [each._version for each in ctx.held]
    ctx.save_for_backward(*parameters[len(ctx.held) :], *variant.select_kept(activations, output))


def _differentiate(
    ctx: Any, gradients: Sequence[torch.Tensor | None], run: Callable[..., Any] = _backward
) -> tuple[Any, ...]:
    if torch.is_grad_enabled() and not torch._C._len_torch_dispatch_stack():
        raise ArgumentError("tpo has no second derivatives; leave out create_graph")
    variant: Variant = ctx.variant
    trained, shards, lengths = ctx.call[2:]
    saved = *ctx.held, *ctx.saved_tensors
    if ctx.versions != [each._version for each in ctx.held]:
        raise ArgumentError("a parameter was changed in place between a call and its backward pass")
    parameters, kept = saved[: len(trained)], list(saved[len(trained) :])
    local = locals_of(parameters)
    # A loss that has had a DTensor added to it, such as a penalty on weights, hands one back.
    gradients = list(map(whole_of, gradients))
    results = run(*ctx.call, kept, local, variant.complete_gradients(shards, gradients))
    of_inputs, of_local = variant.split_gradients(results, local)
    of_parameters = [
        None if gradient is None else like(parameter, gradient)
        for parameter, gradient in zip(parameters, of_local, strict=True)
    ]
    # PyTorch takes an empty list for a list of tensors, and wants one back.
    return None, None, None, None, None if lengths else [], None, of_inputs, of_parameters


_forward.register_autograd(_differentiate, setup_context=_set_up_context)


class Eager(torch.autograd.Function):
    """The operators without the dispatcher, which would double their time on the host.

    It takes DTensors as they are, since `to_local` would add a node to the graph for each.
    """

    @staticmethod
    def forward(ctx: Any, call: Any, count: int, *tensors: torch.Tensor) -> tuple[Any, ...]:
        inputs, parameters = list(tensors[:count]), tensors[count:]
        arguments: tuple[Any, ...] = (*call, inputs, locals_of(parameters))
        results = run_forward(*arguments)
        _set_up_context(ctx, (*call, inputs, parameters), results)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[Any, ...]:
        *_, of_inputs, of_parameters = _differentiate(ctx, gradients, _run_backward)
        if ctx.held:
            handover.expect(of_parameters)
        return None, None, *of_inputs, *of_parameters
