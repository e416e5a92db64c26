"""Where a layer stands in the loop of Megatron's `TransformerBlock`.

A layer may leave its work to the next one only if that one is sure to be called, with the first's
result and nothing in between. Megatron tells a layer neither its block nor its neighbours, and
users edit `block.layers`, subclass the block and call layers themselves. So the caller's frame is
the only proof. A caller that is not recognized costs overlap, and never a result.
"""

import sys
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from megatron.core.transformer import transformer_block

from tpo.megatron._settings import SettingError

#: From megatron-core 0.18 on, the recomputing loop has a module of its own.
_RECOMPUTING = getattr(transformer_block, "checkpointed_forward", None)
_RECOMPUTING_GLOBALS = getattr(_RECOMPUTING, "__globals__", vars(transformer_block))
#: The block's plain and recomputing loops: their modules, and the variables that count layers.
_LOOPS = {
    "forward": (vars(transformer_block), "l_no"),
    "custom_forward": (_RECOMPUTING_GLOBALS, "index"),
}


@dataclass(frozen=True)
class Place:
    #: What the block calls before and after the layer, if anything.
    predecessor: torch.nn.Module | None
    successor: torch.nn.Module | None
    #: Whether a recomputed stretch of layers begins or ends before the successor.
    is_at_edge: bool
    #: Whether the loop passes the hidden states by position.
    is_positional: bool


def place_of(layer: torch.nn.Module, caller: FrameType, is_positional: bool) -> Place | None:
    """None unless `caller` is one of the block's own loops, and shows no layer's result."""
    while caller.f_back and caller.f_globals.get("__name__", "").startswith("torch._dynamo."):
        caller = caller.f_back
    home, counter = _LOOPS.get(caller.f_code.co_name, (None, ""))
    if caller.f_globals is not home:
        return None
    variables = caller.f_locals
    block, index = variables["self"], variables.get(counter)
    if index is None or type(block.layers) is not torch.nn.ModuleList:
        return None
    layers = list(block.layers)
    if counter == "index":
        if getattr(block._get_layer, "__globals__", None) is not vars(transformer_block):
            return None
        _refuse_readers(caller)
        layers = layers[: block.num_layers_per_pipeline_rank]
    elif _reader_of_results(variables):
        return None
    if layers[index : index + 1] != [layer]:
        return None
    predecessor, _, successor = [None, *layers, None][index : index + 3]
    return Place(predecessor, successor, is_recompute_edge(block.config, index + 1), is_positional)


def _reader_of_results(variables: dict[str, Any]) -> str | None:
    """What has a call of the block, with these variables, look between its layers."""
    if variables.get("extract_layer_indices"):
        return "extract_layer_indices"
    observation = sys.modules.get("megatron.core.tensor_observation")
    for kind in ("residual_accumulator", "residual_contribution"):
        if observation and observation.is_observing_tensor(kind):
            return f"a tensor metric of {kind}"
    return None


def _refuse_readers(loop: FrameType) -> None:
    """The backward pass could not tell that there was one, and would form other runs."""
    frame: FrameType | None = loop
    while frame and not (
        frame.f_globals is vars(transformer_block) and frame.f_code.co_name == "forward"
    ):
        frame = frame.f_back
    if frame and (reader := _reader_of_results(frame.f_locals)):
        raise SettingError(
            f"tpo cannot honour {reader} with recompute_granularity='full'; leave out one of them"
        )


def is_recompute_edge(config: Any, index: int) -> bool:
    """Whether what Megatron recomputes as one ends just before layer `index` of a block."""
    if config.recompute_granularity != "full":
        return False
    count: int = config.recompute_num_layers
    return index % count == 0 if config.recompute_method == "uniform" else index <= count
