"""Checks a block's trace, which is of one sample, against its code on a batch of two."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_unflatten

from tpo._import.modules import Scope, join
from tpo._import.nodes import Boundary, Input, Node, Parameter, Run, ancestors
from tpo._import.trace.tracing import Trace
from tpo._import.trace.twin import Twin
from tpo.errors import ArgumentError
from tpo.models._arguments import Arguments, Masked

_TOKENS = 5
_TOLERANCE = 2e-3


class _NoDropout(torch.overrides.TorchFunctionMode):
    """A trace leaves it out too."""

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if "dropout" in name:
            return args[0]
        # Where each takes its rate.
        place = {"scaled_dot_product_attention": 4, "multi_head_attention_forward": 10}.get(name)
        if place is not None and len(args) > place:
            args = (*args[:place], 0.0, *args[place + 1 :])
        elif place is not None:
            kwargs["dropout_p"] = 0.0
        return func(*args, **kwargs)


@torch.no_grad()
def require_faithful(
    path: str, name: str, block: nn.Module, arguments: Arguments, trace: Trace
) -> None:
    """With random weights, since real ones may be absent, or zero as a gate's are at first."""
    generator, run = torch.Generator().manual_seed(0), Run(_TOKENS)
    twin, weights = Twin(block, Scope(hooked_outside=("",))), {}
    for inner, module in twin.modules.items():
        for key, each in module._parameters.items():
            if each is not None:
                weight = weights[join(name, inner, key)] = _random_weight(each, generator)
                module._parameters[key] = weight
        for key, each in module.named_buffers(recurse=False):
            module._buffers[key] = each.to(run.type_for(each.dtype))
    flat, count = _make_batch(arguments, generator)
    args, kwargs = tree_unflatten(
        [e.clone() if torch.is_tensor(e) else e for e in flat], arguments.structure
    )
    result, parts = trace.outputs[0], []
    nodes = ancestors(result)
    for sample in range(count):
        values: dict[Node, Any] = {}
        for node in nodes:
            if isinstance(node.op, Input):
                place = int(node.op.name)
                values[node] = arguments.roles[place].of_one(flat[place], sample)
            elif isinstance(node.op, Parameter):
                values[node] = weights[node.op.name]
            elif isinstance(node.op, Boundary):
                values[node] = values[node.inputs[0]]
            else:
                values[node] = run.apply(node, values)
        parts.append(values[result])
    try:
        with _NoDropout(), torch.set_grad_enabled(trace.has_gradients):
            expected = tree_leaves(twin.root.forward(*args, **kwargs))[0]
        error = float(
            (torch.cat(parts) - expected).nan_to_num().norm() / expected.nan_to_num().norm()
        )
    except RuntimeError:
        error = math.inf
    if error > _TOLERANCE:
        raise ArgumentError(
            f"{path} mixes the samples of a batch, which a plan keeps apart, or takes a tensor "
            "whose size only happens to be the batch's. It must take [batch, tokens, features], as "
            "with batch_first=True, and the sizes in example_inputs must all differ"
        )


def _random_weight(like: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Its rows overlap in memory, so even a large one takes none."""
    values = torch.randn(sum(like.shape) + 1, generator=generator)
    values = values * max(like.shape[1:].numel(), 1) ** -0.5 if like.dim() > 1 else values / 4 + 1
    return values.as_strided(like.shape, [1] * like.dim())


def _make_batch(arguments: Arguments, generator: torch.Generator) -> tuple[list[Any], int]:
    """Real numbers are random. Others may be indices or masks, and come from the real batch."""
    flat, run, batch = list(arguments.flat), Run(_TOKENS), arguments.packing.shape
    count = len(batch)
    for place, each in enumerate(arguments.pattern):
        if isinstance(each, Masked):
            mask = each.mask(_TOKENS, run.type_for(each.dtype), run.device)
            flat[place] = mask.expand(count, -1, -1, -1)
    for place, role in arguments.roles.items():
        sizes, given = run.sizes(arguments.pattern[place].shape), flat[place]
        if role.samples is not None and (given.size(role.samples) > 1 or batch[0] == 1):
            sizes[role.samples] = count
        if given.is_floating_point():
            flat[place] = torch.randn(sizes, generator=generator).to(run.type_for(given.dtype))
            continue
        given = given.cpu() if given.numel() else torch.ones(sizes, dtype=given.dtype)
        for at, size in enumerate(sizes):
            given = given.index_select(at, torch.arange(size) % given.size(at))
        flat[place] = given
    return flat, count
