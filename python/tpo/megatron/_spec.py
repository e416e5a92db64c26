"""The spec of a transformer block."""

import itertools
from typing import Any

from megatron.core import parallel_state
from megatron.core.transformer.spec_utils import ModuleSpec
from megatron.core.transformer.transformer_block import (
    TransformerBlockSubmodules,
    get_num_layers_to_build,
)

from tpo._operators.compiling import check_options
from tpo.compiler import Option
from tpo.errors import ArgumentError
from tpo.group import GroupLike
from tpo.megatron._attention import core_attention_for
from tpo.megatron._layer import Layer
from tpo.megatron._loop import is_recompute_edge
from tpo.megatron._modules import TorchNorm, layer_submodules
from tpo.megatron._optimizers import guard_other_optimizers
from tpo.megatron._rotary import rotary_of
from tpo.megatron._settings import check_config
from tpo.megatron._stage import Spec

_LAYERS_PER_CALL_WITH_DATA_PARALLELISM = 4


def block_spec(
    config: Any,
    *,
    max_tokens: int,
    position_embedding_type: str = "learned_absolute",
    rotary_base: float = 10000,
    rotary_percent: float = 1.0,
    rope_scaling: bool = False,
    rope_scaling_factor: float = 8.0,
    seq_len_interpolation_factor: float | None = None,
    vp_stage: int | None = None,
    pp_rank: int | None = None,
    attention: str | type = "auto",
    names: str = "local",
    layers_per_call: int | None = None,
    group: GroupLike = None,
    **options: Option,
) -> Any:
    """What to give `GPTModel` as its `transformer_layer_spec`, for a `TransformerConfig`.

    `max_tokens` is the most tokens of a micro-batch, s x b. The position arguments and `vp_stage`
    are those that `GPTModel` gets. `layers_per_call` layers run as one plan: more hide more
    tensor-parallel traffic, and fewer let data-parallel traffic start sooner. `group` replaces the
    default one over the tensor-parallel ranks. `options` are flags of `tpo compile`.

    `attention` is "tpo" for the plan's, "megatron" to keep Megatron's module between plans, a class
    to be that module's `core_attention`, or "auto" for the plan's if it can honour the settings.
    `names` is "local" or "transformer_engine": the spec whose parameter names the layers take.

    Raises `SettingError` for settings that a plan cannot honour. Building the model compiles.
    """
    positions = (
        position_embedding_type,
        rotary_base,
        rotary_percent,
        rope_scaling,
        rope_scaling_factor,
        seq_len_interpolation_factor,
    )
    core_attention = core_attention_for(config, positions, attention)
    check_config(config, keeps_attention=core_attention is not None)
    if core_attention is None:
        rotary_of(config, *positions)
    if names not in ("local", "transformer_engine"):
        raise ArgumentError(f"names is {names!r}; give 'local' or 'transformer_engine'")
    check_options(options)
    if "sequence_parallel" in options:
        raise ArgumentError("sequence_parallel follows from the config; leave it out")
    if layers_per_call is not None and layers_per_call < 1:
        raise ArgumentError(f"layers_per_call is {layers_per_call}; give 1 or more")

    if config.pipeline_model_parallel_size > 1:
        guard_other_optimizers()

    count = get_num_layers_to_build(config, vp_stage, pp_rank)
    length = layers_per_call or _default_length(count, core_attention is not None)
    options["max_tokens"] = max_tokens
    spec = Spec(positions, core_attention, names, length, group, options)
    submodules = layer_submodules(config, names, core_attention)
    layers = [
        ModuleSpec(Layer, params={"spec": spec, "run": run}, submodules=submodules)
        for run in _runs(config, count, length)
        for _ in run
    ]
    return TransformerBlockSubmodules(layer_specs=layers, layer_norm=TorchNorm)


def _default_length(count: int, keeps_attention: bool) -> int:
    """Plans that end at each attention deliver their gradients early enough as they are."""
    is_alone = (
        parallel_state.is_initialized() and parallel_state.get_data_parallel_world_size() == 1
    )
    return max(count, 1) if is_alone or keeps_attention else _LAYERS_PER_CALL_WITH_DATA_PARALLELISM


def _runs(config: Any, count: int, length: int) -> list[range]:
    """Those of a block that is left as it is built, which are compiled ahead."""
    edges = [0, *(index for index in range(1, count) if is_recompute_edge(config, index)), count]
    return [
        range(first, min(first + length, end))
        for begin, end in itertools.pairwise(edges)
        for first in range(begin, end, length)
    ]
