"""A sharded model's plan calls, which are cut again when its modules or its config change."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from tpo._sharding.inner import fsdp_units
from tpo.causal_lm._audit import Audit
from tpo.causal_lm._calls import Call, Span, cut
from tpo.compiler import Option
from tpo.group import Group


@dataclass(frozen=True)
class Settings:
    stock: type[nn.Module]
    dtype: torch.dtype
    layers_per_call: int
    options: Mapping[str, Option]


@dataclass
class State:
    """What follows from the model's modules and config, which the user may change at any time."""

    description: dict[str, Any] = field(default_factory=dict)
    spans: list[Span] = field(default_factory=list)
    audit: Audit | None = None
    calls: list[Call] = field(default_factory=list)
    #: The base model, if FSDP has sharded it.
    units: list[nn.Module] = field(default_factory=list)
    #: Of the latest call.
    has_loss: bool = True

    def refresh(self, model: Any, group: Group, settings: Settings) -> Audit:
        if self.audit is None or not self.audit.is_current():
            audit, options = Audit(model, settings.stock), settings.options
            if audit.description != self.description:
                arguments = settings.layers_per_call, group, settings.dtype, options
                self.spans = cut(model, audit.description, *arguments)
            self.calls = [Call.of(span, model, group, options) for span in self.spans]
            self.units = fsdp_units(model, [model.base_model_prefix])
            self.audit, self.description = audit, audit.description
        return self.audit

    def __deepcopy__(self, _: dict[int, Any]) -> State:
        return State(self.description, self.spans)
