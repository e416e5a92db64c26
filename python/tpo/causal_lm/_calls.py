"""Cuts a causal language model into plan calls of consecutive layers."""

from __future__ import annotations

import dataclasses
import json
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from tpo._operators.compiling import compile_for
from tpo._sharding.inner import fsdp_units
from tpo._sharding.layout import Layout, choose_layouts, require_layout
from tpo.compiler import Option
from tpo.errors import ArgumentError
from tpo.function import Function
from tpo.group import Group
from tpo.plan import Plan

_ENDS = {(0, 0): "none", (1, 0): "embedding", (0, 1): "head", (1, 1): "both"}


@dataclass(frozen=True)
class Span:
    """Consecutive layers, with the embedding if they are the first and the head if the last.

    It is compiled as a model of its own, so equal spans share a plan.
    """

    config: dict[str, Any]
    ends: str
    layers: range
    #: Its inference plan, and the plan's parameters.
    plan: Plan
    layouts: dict[str, Layout]
    #: The model's name for each of the plan's.
    names: dict[str, str]

    @property
    def has_head(self) -> bool:
        return self.ends in ("head", "both")

    def stacks(self, rank: int) -> list[list[str]]:
        """The parameters that each of the plan's weights is made of."""
        return [
            list(dict.fromkeys(self.names[part.source_name] for part in weight.parts))
            for weight in self.plan.signature(rank).weights
        ]


def layers_of(model: nn.Module) -> tuple[str, nn.ModuleList]:
    modules = model.named_modules()
    return next((name, each) for name, each in modules if isinstance(each, nn.ModuleList))


def cut(
    model: Any,
    description: Mapping[str, Any],
    layers_per_call: int,
    group: Group,
    dtype: torch.dtype,
    options: Mapping[str, Option],
) -> list[Span]:
    prefix, blocks = layers_of(model)
    count = len(blocks)
    depth_key = model.config.attribute_map.get("num_hidden_layers", "num_hidden_layers")
    parameters = dict(model.named_parameters(remove_duplicate=False))
    spans: list[Span] = []
    plans: dict[str, Plan] = {}
    dimensions: dict[int, int | None] = {}
    for first in range(0, count, layers_per_call):
        layers = range(count)[first : first + layers_per_call]
        ends = _ENDS[first == 0, layers.stop == count]
        config = {**description, depth_key: len(layers)}
        config["tie_word_embeddings"] &= ends == "both"
        if config.get("layer_types"):
            config["layer_types"] = config["layer_types"][first : layers.stop]
        if (key := json.dumps([config, ends])) not in plans:
            plans[key] = compile_for(config, group, dtype, False, {**options, "ends": ends})
        plan = plans[key]
        parts = [part for weight in plan.signature(0).weights for part in weight.parts]
        names = {part.source_name: _shift(part.source_name, prefix, first) for part in parts}
        if lacking := sorted(set(names.values()) - parameters.keys()):
            raise ArgumentError(f"the config calls for {lacking[0]}, which the model lacks")
        shapes = {name: tuple(parameters[ours].shape) for name, ours in names.items()}
        layouts = {  # A tied parameter is stored as its first user takes it.
            name: dataclasses.replace(
                each, dimension=dimensions.setdefault(id(parameters[names[name]]), each.dimension)
            )
            for name, each in choose_layouts(plan, shapes).items()
        }
        spans.append(Span(config, ends, layers, plan, layouts, names))
    if unused := [name for name, each in parameters.items() if id(each) not in dimensions]:
        raise ArgumentError(f"the model has {unused[0]}, which its config does not call for")
    return spans


def _shift(name: str, prefix: str, first: int) -> str:
    return re.sub(rf"(?<=^{re.escape(prefix)}\.)\d+", lambda at: str(int(at[0]) + first), name)


@dataclass
class Call:
    """A span in one model, as its modules now are."""

    span: Span
    group: Group
    options: dict[str, Option]
    #: The modules to run inside, outermost first. The model's base surrounds all of its calls.
    units: list[nn.Module]
    _owners: list[Mapping[str, Any]]
    _leaves: list[str]
    _checked: list[torch.Tensor] = field(default_factory=list)
    _functions: dict[bool, Function] = field(default_factory=dict)

    @classmethod
    def of(cls, span: Span, model: Any, group: Group, options: Mapping[str, Option]) -> Call:
        options = {**options, "ends": span.ends, "no_dropout": True}
        _, blocks = layers_of(model)
        if any(blocks[index].gradient_checkpointing for index in span.layers):
            options.setdefault("recompute", "full")
        places = [name.rpartition(".") for name in span.names.values()]
        steps = [place[0].split(".") for place in places] + [["lm_head"]] * span.has_head
        paths = [".".join(each[: depth + 1]) for each in steps for depth in range(len(each))]
        units = fsdp_units(model, [each for each in paths if each != model.base_model_prefix])
        owners = [model.get_submodule(place[0])._parameters for place in places]
        return cls(span, group, options, units, owners, [place[2] for place in places])

    def function(self, has_loss: bool) -> Function:
        has_loss &= self.span.has_head
        if has_loss not in self._functions:
            options = {**self.options, "no_loss": self.span.has_head and not has_loss}
            self._functions[has_loss] = Function.of(
                self.span.config, self.group, self.span.layouts, **options
            )
        return self._functions[has_loss]

    def parameters(self) -> list[Any]:
        """In the plan's order."""
        return list(map(dict.get, self._owners, self._leaves))  # type: ignore[arg-type]

    def checked_parameters(self) -> list[torch.Tensor]:
        found = self.parameters()
        if not self._checked or not all(map(operator.is_, found, self._checked)):
            pairs = zip(self.span.layouts.items(), found, strict=True)
            for (name, layout), parameter in pairs:
                require_layout(self.span.names[name], parameter, layout, self.group)
            self._checked = found
        return found
