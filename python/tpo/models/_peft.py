"""Lets PEFT add adapters to a sharded model, and save them. Other models pass through unchanged."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import peft
import torch
from peft.tuners.lora import LoraLayer
from peft.tuners.tuners_utils import BaseTuner
from torch import nn
from torch.distributed.tensor import DTensor

from tpo._sharding.agreement import all_or_none, drawing_alike
from tpo._sharding.mesh import groups_of, is_first_holder
from tpo._sharding.slices import is_fully_sharded
from tpo.errors import ArgumentError
from tpo.models._adapters import adopt_adapters, require_linears, require_plain_lora
from tpo.models._sharded import find_sharded
from tpo.state import gather_all


def install() -> None:
    for kind, name, replacement in (
        (BaseTuner, "inject_adapter", _inject_adapter),
        (peft.PeftModel, "add_adapter", _add_adapter),
        (peft.PeftModel, "save_pretrained", _save_pretrained),
        (LoraLayer, "_get_in_out_features", _get_in_out_features),
    ):
        if stock := getattr(kind, name, None):
            setattr(kind, name, _around(stock, replacement))


def _around(stock: Any, replacement: Any) -> Any:
    @functools.wraps(stock)
    def method(*arguments: Any, **keywords: Any) -> Any:
        return replacement(stock, *arguments, **keywords)

    return method


def whole_adapter_state(model: Any, is_wanted: bool, **options: Any) -> dict[str, Any]:
    """The state of a PEFT model, in which just the tensors that PEFT saves have values. All ranks
    call this together."""
    state = model.state_dict(keep_vars=True)
    # PEFT would gather DTensors by itself, outside the group's deadline.
    blanks = {key: torch.empty(each.shape, device="meta") for key, each in state.items()}
    saved = {
        id(each)
        for name in model.peft_config
        for each in peft.get_peft_model_state_dict(model, blanks, name, **options).values()
    }
    return blanks | gather_all(
        {k: e for k, e in state.items() if id(blanks[k]) in saved}, is_wanted
    )


def _inject_adapter(
    stock: Any, tuner: Any, model: nn.Module, adapter_name: str, *arguments: Any, **keywords: Any
) -> Any:
    if (sharded := find_sharded(model)) is None:
        return stock(tuner, model, adapter_name, *arguments, **keywords)
    configs = [tuner.peft_config[adapter_name]]
    require_plain_lora(configs, sharded._settings.allows_dropout, is_sharded=True)
    if any(map(is_fully_sharded, sharded.parameters())):
        raise ArgumentError("add adapters before fully_shard")
    with drawing_alike(sharded.group):
        result = stock(tuner, model, adapter_name, *arguments, **keywords)
    require_linears(sharded)
    adopt_adapters(sharded)
    return result


def _add_adapter(
    stock: Any, model: Any, adapter_name: str, peft_config: Any, *arguments: Any, **keywords: Any
) -> Any:
    """Prompt learning comes here, and injects nothing."""
    if (sharded := find_sharded(model)) is not None:
        require_plain_lora([peft_config], sharded._settings.allows_dropout, is_sharded=True)
    return stock(model, adapter_name, peft_config, *arguments, **keywords)


def _save_pretrained(stock: Any, model: Any, *arguments: Any, **keywords: Any) -> Any:
    """All ranks call this together, unless it is given a state."""
    if (sharded := find_sharded(model)) is None or keywords.get("state_dict") is not None:
        return stock(model, *arguments, **keywords)
    call = inspect.signature(stock).bind(model, *arguments, **keywords)
    call.apply_defaults()
    writes = call.arguments["is_main_process"] and is_first_holder(sharded.group)
    sharded.group.synchronize()
    embeddings = call.arguments["save_embedding_layers"]
    state = whole_adapter_state(model, writes, save_embedding_layers=embeddings)
    with all_or_none([sharded.group]):
        return stock(model, *arguments, **keywords | {"state_dict": state}) if writes else None


def _get_in_out_features(stock: Any, layer: Any, module: Any) -> Any:
    """PEFT would take a slice's sizes, on a mesh whose dimension is called "tp"."""
    weight = getattr(module, "weight", None)
    if isinstance(module, nn.Linear) and isinstance(weight, DTensor) and groups_of([weight]):
        return module.in_features, module.out_features
    return stock(layer, module)
