"""PEFT's LoRA on a sharded model. Nothing here imports PEFT."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import torch
from torch import nn
from torch.distributed.tensor import DTensor

from tpo._import.modules import translate
from tpo._sharding.agreement import require_same_values
from tpo._sharding.layout import Layout, make_parameter
from tpo._sharding.slices import fill
from tpo.errors import ArgumentError
from tpo.models._cloning import replace_parameters

#: Settings of a `LoraConfig` under which a layer computes something else than x W + s x A B.
_VARIANTS = (
    *("use_dora", "use_qalora", "use_bdlora", "alora_invocation_tokens", "arrow_config"),
    *("target_parameters", "trainable_token_indices", "layer_replication", "megatron_config"),
    *("velora_config", "monteclora_config", "kasa_config"),
)
#: The others read or change the model's weights.
_PLAIN_INITIALIZATIONS = (True, False, "gaussian", "orthogonal")


def is_peft_model(model: object) -> bool:
    peft = sys.modules.get("peft")
    return peft is not None and isinstance(model, peft.PeftModel)


def require_plain_lora(configs: Iterable[Any], allows_dropout: bool, is_sharded: bool) -> None:
    for config in configs:
        if (method := getattr(config.peft_type, "value", config.peft_type)) != "LORA":
            raise ArgumentError(f"of PEFT's methods, tpo runs LORA, and not {method}")
        if name := next((each for each in _VARIANTS if getattr(config, each, None)), None):
            raise ArgumentError(f"tpo does not run LoRA with {name}; leave that out")
        if config.lora_dropout and not (allows_dropout or config.inference_mode):
            raise ArgumentError(
                f"lora_dropout is {config.lora_dropout}, and tpo has no dropout; set it to 0, or "
                "give tpo.shard no_dropout=True to train without it"
            )
        if is_sharded and config.init_lora_weights not in _PLAIN_INITIALIZATIONS:
            raise ArgumentError(
                f"init_lora_weights={config.init_lora_weights!r} needs whole weights; apply PEFT "
                "before tpo.shard"
            )


def require_linears(model: nn.Module) -> None:
    for path, layer in model.named_modules():
        if getattr(layer, "lora_embedding_A", None):
            refuse_embedding(path)


def refuse_embedding(path: str) -> NoReturn:
    raise ArgumentError(
        f"{path} is an embedding, and tpo runs LoRA only on linears; move it from "
        "target_modules to modules_to_save"
    )


def wrap_like(original: Any, inner: nn.Module) -> Any:
    """A copy of a PEFT model's two wrappers, around another model."""
    wrappers = original, original.base_model
    new: dict[int, Any] = {id(each): object.__new__(type(each)) for each in wrappers}
    new[id(original.get_base_model())] = inner
    configs = vars(inner)["peft_config"] = copy.deepcopy(original.peft_config)
    new[id(original.peft_config)] = configs
    for each in wrappers:
        vars(new[id(each)]).update(translate(vars(each), new), _compiled_call_impl=None)
    return new[id(original)]


def adapter_dimensions(
    model: nn.Module, dimension_of: Callable[[torch.Tensor], int | None]
) -> dict[int, int | None]:
    """By the id of each adapter's parameter, along which to store it. It follows its linear."""
    dimensions: dict[int, int | None] = {}
    layer: Any
    for layer in model.modules():
        if not isinstance(getattr(layer, "lora_A", None), nn.ModuleDict):
            continue
        split = dimension_of(layer.get_base_layer().weight)
        if split is not None and getattr(layer, "fan_in_fan_out", False):
            split = 1 - split
        for factors, dimension in ((layer.lora_B, 0), (layer.lora_A, 1)):
            for each in factors.parameters():
                dimensions[id(each)] = dimension if split == dimension else None
    return dimensions


def adopt_adapters(model: Any) -> None:
    """Makes DTensors of the adapters that were added to a sharded model's sharded linears."""
    group, slices = model.group, {}
    layers: list[Any] = [
        each for each in model.modules() if isinstance(getattr(each, "lora_A", None), nn.ModuleDict)
    ]
    new = {
        f"{index}.{name}": each
        for index, layer in enumerate(layers)
        if isinstance(layer.get_base_layer().weight, DTensor)
        for name, each in layer.named_parameters()
        if not isinstance(each, DTensor)
    }
    require_same_values(group, new)
    dimensions = adapter_dimensions(model, _stored_dimension)
    for source in new.values():
        layout = Layout(tuple(source.shape), dimensions.get(id(source)), ())
        slices[id(source)] = make_parameter(layout, group, source.dtype)
        slices[id(source)].requires_grad_(source.requires_grad)
        if not source.is_meta:
            fill(slices[id(source)], source)
    for layer in layers:
        replace_parameters(layer, slices)


def _stored_dimension(weight: torch.Tensor) -> int | None:
    return getattr(weight.placements[-1], "dim", None) if isinstance(weight, DTensor) else None
