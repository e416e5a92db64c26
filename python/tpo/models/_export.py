"""A module's graph, for `tpo compile` and `tpo-opt`."""

from __future__ import annotations

import dataclasses

import torch
from torch import nn

from tpo._import.modules import Scope, own_dtype
from tpo._import.program import Step, write_stretch
from tpo._import.survey import Survey
from tpo._runtime.memory import dtype_name
from tpo.compiler import Graph
from tpo.errors import ArgumentError
from tpo.models._arguments import Reader
from tpo.models._blocks import import_block
from tpo.models._cloning import clone
from tpo.models._examples import Examples, split_examples
from tpo.models._language import (
    Loss,
    Variant,
    find_stock_class,
    import_language_model,
    survey_language_model,
)


def export(
    module: nn.Module, example_inputs: Examples | None = None, *, tp: int = 1, loss: bool = False
) -> Graph:
    """The forward pass for any number of tokens, with the parameters under their own names.

    One of transformers' causal language models goes from token ids to logits, and with `loss` also
    takes labels that are shifted already. Any other module is traced with `example_inputs`, of
    which the first is an activation of [batch, tokens, features] or [tokens, features].

    The graph suits any number of ranks, but its custom calls split by heads only over `tp`. Their
    targets are registered in this process.
    """
    if not isinstance(module, nn.Module) or next(module.parameters(), None) is None:
        raise ArgumentError(f"tpo.export takes a module with parameters, not {module!r}")
    model, name = clone(module, type(module)), type(module).__name__
    if stock := find_stock_class(model):
        program = import_language_model(model, survey_language_model(model, stock), Variant(), tp)
    else:
        blocks = nn.ModuleDict({name: model})
        arguments = Reader().read(name, *split_examples(model, example_inputs, torch.device("cpu")))
        program = import_block(blocks, "", Survey(blocks, Scope((name,))), name, arguments, tp)
    if loss and (not stock or program.findings == Loss.OTHER):
        raise ArgumentError(f"{name} has no cross-entropy for its loss; leave out loss")
    if program.dropout:
        raise ArgumentError(f"{program.dropout}, and tpo has no dropout; call eval() first")
    graph = write_stretch(
        program,
        program.steps if stock else [Step(each.piece, "") for each in program.steps],
        name,
        has_loss=loss,
        identify=lambda each: id(model.get_parameter(each)),
        renumbers=False,
    ).graph
    dtype = own_dtype(model)
    return dataclasses.replace(graph, text=graph.text.replace("!element", dtype_name(dtype)))
