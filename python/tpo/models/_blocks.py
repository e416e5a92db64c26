"""Imports one block of a stack, for the arguments that it was given."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_unflatten

from tpo._import.importing import import_program
from tpo._import.modules import Scope, join
from tpo._import.program import Program
from tpo._import.survey import Survey
from tpo._import.trace.hugging_face import Interfaces
from tpo._import.trace.tracing import Subject
from tpo._import.trace.twin import Twin
from tpo.errors import ArgumentError
from tpo.models._arguments import Arguments, Masked

_PROBED_TOKENS = 5


def import_block(
    blocks: nn.Module, path: str, survey: Survey, name: str, arguments: Arguments, ranks: int
) -> Program:
    """Of the child `name` of `blocks`, which is at `path` in its model.

    `Program.findings` is the length of the tuple that it returns, or None for a tensor alone.
    """
    returned: list[int | None] = []

    def call(twin: Any, tensors: list[torch.Tensor], interfaces: Interfaces) -> list[torch.Tensor]:
        given = dict(zip(arguments.roles, tensors, strict=True))
        flat = [
            interfaces.mark_mask(*each) if isinstance(each, Masked) else given.get(place, each)
            for place, each in enumerate(arguments.pattern)
        ]
        args, kwargs = tree_unflatten(flat, arguments.structure)
        result = nn.Module.__call__(twin._modules[name], *args, **kwargs)
        first, *rest = result if type(result) is tuple else (result,)
        if not isinstance(first, torch.Tensor) or any(each is not None for each in rest):
            raise ArgumentError(
                f"{join(path, name)} returns more than its activation, and a plan passes on just "
                "one; join its streams in one tensor"
            )
        returned.append(len(result) if type(result) is tuple else None)
        return [first]

    def attempt(identity: object) -> Program:
        subject = Subject(blocks, survey, lambda each: join(path, each), arguments.inputs(), call)
        key = identity, str(arguments.structure), arguments.pattern
        return import_program(subject, key, ranks, lambda _: returned[-1])

    program = attempt(survey.kinds[name])
    return attempt((survey.digest, name)) if program.is_numbered else program


def require_independent_samples(path: str, block: nn.Module, arguments: Arguments) -> None:
    """A trace is of one sample, and would not show that a block mixes several."""
    if arguments.x.dim() == 2 or any(each.is_meta for each in block.parameters()):
        return
    twin = Twin(block, Scope(hooked_outside=("",)))
    for inner, module in twin.modules.items():
        module._parameters.update(twin.originals[inner].named_parameters(recurse=False))
    device, generator = next(block.parameters()).device, torch.Generator().manual_seed(0)
    twin.root.eval()._apply(
        lambda each: each if isinstance(each, nn.Parameter) else each.to(device)
    )
    tokens, flat = min(_PROBED_TOKENS, arguments.packing.shape[-1]), list(arguments.flat)
    for place, each in enumerate(arguments.pattern):
        if isinstance(each, Masked):
            flat[place] = each.mask(tokens, each.dtype, device).expand(2, -1, -1, -1)
    for place, role in arguments.roles.items():
        one = role.of_one(flat[place], 0).to(device)
        one = one if role.tokens is None else one.narrow(role.tokens, 0, tokens)
        flat[place] = one if role.samples is None else torch.cat([one, one], role.samples)
    first, results = next(iter(arguments.roles)), []
    samples = torch.randn(3, *flat[first].shape[1:], generator=generator).to(flat[first])
    for other in (1, 2):
        flat[first] = samples[[0, other]]
        args, kwargs = tree_unflatten(flat, arguments.structure)
        results.append(tree_leaves(twin.root.forward(*args, **kwargs))[0][0])
    if not torch.allclose(results[0], results[1], rtol=1e-6, atol=0, equal_nan=True):
        raise ArgumentError(
            f"{path} mixes the samples of a batch, which a plan keeps apart; it must take "
            "[batch, tokens, features], as with batch_first=True"
        )
