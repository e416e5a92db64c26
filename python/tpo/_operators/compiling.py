"""Compiles a model for a group, an element type and a mode."""

from __future__ import annotations

from collections.abc import Mapping

import torch

from tpo import compiler
from tpo._runtime.memory import dtype_name
from tpo.compiler import Graph, Model, Option
from tpo.errors import ArgumentError
from tpo.group import Group
from tpo.plan import Plan

_TRAINING_OPTIONS = ("recompute", "regather", "no_dropout", "no_loss")
_DERIVED_OPTIONS = ("tp", "mode", "dtype", "freeze")


def check_options(options: Mapping[str, Option]) -> None:
    for name in _DERIVED_OPTIONS:
        if name in options:
            raise ArgumentError(f"{name} follows from the group and the tensors; leave it out")


def compile_for(
    model: Model, group: Group, dtype: torch.dtype, is_training: bool, options: Mapping[str, Option]
) -> Plan:
    chosen = {
        name: value
        for name, value in options.items()
        if is_training or name not in _TRAINING_OPTIONS
    }
    if isinstance(model, Graph):
        model = Graph(f"!element = {dtype_name(dtype)} {model.text}", model.name)
    else:
        chosen["dtype"] = dtype_name(dtype)
    chosen.setdefault("gpu", group.gpu_name)
    chosen.setdefault("links", group.links)
    chosen["mode"] = "train" if is_training else None
    return compiler.compile(model, tp=group.size, deadline_s=group.deadline_s, **chosen)
