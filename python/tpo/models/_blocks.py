"""Imports one block of a stack, for the arguments that it was given."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_unflatten

from tpo._import.importing import import_program
from tpo._import.modules import join
from tpo._import.program import Program
from tpo._import.survey import Survey
from tpo._import.trace.hugging_face import Interfaces
from tpo._import.trace.tracing import Subject, Trace
from tpo.errors import ArgumentError
from tpo.models._arguments import Arguments, Masked
from tpo.models._rehearsal import require_faithful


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

    def conclude(trace: Trace) -> int | None:
        block = blocks.get_submodule(name)
        require_faithful(join(path, name), name, block, arguments, trace)
        return returned[-1]

    def attempt(identity: object) -> Program:
        subject = Subject(blocks, survey, lambda each: join(path, each), arguments.inputs(), call)
        key = identity, str(arguments.structure), arguments.pattern
        return import_program(subject, key, ranks, conclude)

    program = attempt(survey.kinds[name])
    return attempt((survey.digest, name)) if program.is_numbered else program
