"""Lets PEFT add adapters to a sharded model, and save them. Other models pass through unchanged."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import peft
import torch
from peft.tuners.lora import LoraLayer, LoraModel
from peft.tuners.tuners_utils import BaseTuner, check_target_module_exists
from peft.utils import hotswap
from torch import nn
from torch.distributed.tensor import DTensor

from tpo._sharding.agreement import all_or_none, drawing_alike
from tpo._sharding.mesh import groups_of, is_first_holder
from tpo._sharding.slices import is_fully_sharded
from tpo.errors import ArgumentError
from tpo.models._adapters import (
    adopt_adapters,
    refuse_embedding,
    require_linears,
    require_plain_lora,
)
from tpo.models._sharded import find_sharded
from tpo.state import gather_all


def install() -> None:
    for kind, name, replacement in (
        (BaseTuner, "inject_adapter", _inject_adapter),
        (peft.PeftModel, "add_adapter", _add_adapter),
        (peft.PeftModel, "save_pretrained", _save_pretrained),
        (LoraLayer, "_get_in_out_features", _get_in_out_features),
        (LoraLayer, "enable_adapters", _enable_adapters),
        (LoraModel, "_enable_peft_forward_hooks", _enable_forward_hooks),
        (LoraModel, "add_weighted_adapter", _add_weighted_adapter),
        (hotswap, "hotswap_adapter_from_state_dict", _hotswap),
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
        raise ArgumentError(
            f"the adapter {adapter_name!r} must be added before fully_shard. A TRL trainer adds "
            'one for peft_config, and a "ref" copy of a trained one unless it has a ref_model; '
            "add yours first and pass a ref_model, or leave out fully_shard"
        )
    # Before the model changes, so that it can still take a corrected config.
    for path, module in model.named_modules() if configs[0].target_modules else ():
        if isinstance(module, nn.Embedding) and check_target_module_exists(configs[0], path):
            refuse_embedding(path)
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
    if (sharded := find_sharded(model)) is None:
        return stock(model, *arguments, **keywords)
    call = inspect.signature(stock).bind(model, *arguments, **keywords)
    call.apply_defaults()
    if call.arguments.get("path_initial_model_for_weight_conversion"):
        raise ArgumentError(
            "a sharded model does not take path_initial_model_for_weight_conversion; save the "
            "adapter without it, and convert that on an unsharded model"
        )
    if keywords.get("state_dict") is not None:
        return stock(model, *arguments, **keywords)
    writes = call.arguments["is_main_process"] and is_first_holder(sharded.group)
    sharded.group.synchronize()
    embeddings = call.arguments["save_embedding_layers"]
    state = whole_adapter_state(model, writes, save_embedding_layers=embeddings)
    with all_or_none([sharded.group]):
        return stock(model, *arguments, **keywords | {"state_dict": state}) if writes else None


def _get_in_out_features(stock: Any, layer: Any, module: Any) -> Any:
    """PEFT would take a slice's sizes, on a mesh whose dimension is called "tp"."""
    if isinstance(module, nn.Linear) and _is_sharded(module):
        return module.in_features, module.out_features
    return stock(layer, module)


def _enable_adapters(stock: Any, layer: Any, enabled: bool) -> None:
    """PEFT would unmerge in the forward pass, which is only traced."""
    if not enabled and layer.merged and _is_sharded(layer.get_base_layer()):
        layer.unmerge()
    stock(layer, enabled)


def _enable_forward_hooks(stock: Any, tuner: Any, *arguments: Any, **keywords: Any) -> Any:
    if keywords.get("adapter_names") is not None and find_sharded(tuner) is not None:
        raise ArgumentError(
            "a sharded model does not take adapter_names; call set_adapter, and run a batch for "
            "each adapter"
        )
    return stock(tuner, *arguments, **keywords)


def _add_weighted_adapter(stock: Any, tuner: Any, *arguments: Any, **keywords: Any) -> Any:
    call = inspect.signature(stock).bind(tuner, *arguments, **keywords)
    call.apply_defaults()
    if (kind := call.arguments["combination_type"]) != "cat" and find_sharded(tuner) is not None:
        raise ArgumentError(
            f'a sharded model does not take combination_type={kind!r}; use "cat", or combine the '
            "adapters before tpo.shard"
        )
    return stock(tuner, *arguments, **keywords)


def _hotswap(stock: Any, model: Any, *arguments: Any, **keywords: Any) -> Any:
    if find_sharded(model) is not None:
        raise ArgumentError(
            "a sharded model does not take hotswap_adapter; use set_peft_model_state_dict, or "
            "load_adapter and set_adapter"
        )
    return stock(model, *arguments, **keywords)


def _is_sharded(module: Any) -> bool:
    weight = getattr(module, "weight", None)
    return isinstance(weight, DTensor) and bool(groups_of([weight]))
