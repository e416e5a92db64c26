"""Which of Megatron's settings a plan can honour."""

import copy
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any

import torch
from megatron.core.activations import fast_gelu
from megatron.core.transformer.transformer_config import TransformerConfig
from torch.nn import functional

from tpo.errors import Error


class SettingError(Error, ValueError):
    """Megatron was asked for something that tpo cannot do. The message names the setting."""


KEEP_ATTENTION = "give attention='megatron'"

# These shape the plan, or `_objections` judges them.
_PLAN_FIELDS = re.compile(
    "|".join(
        (
            "hidden_size|num_attention_heads|num_query_groups|kv_channels|ffn_hidden_size",
            "normalization|layernorm_epsilon|qk_layernorm|add_bias_linear|add_qkv_bias",
            "gated_linear_unit|activation_func|window_size|window_attn_skip_freq|no_rope_freq",
            "bias_activation_fusion|use_te_activation_func",
            "rotary_interleaved|softmax_scale|hidden_dropout|attention_dropout|fp16|bf16|params_dtype",
            "tensor_model_parallel_size|sequence_parallel|deterministic_mode",
        )
    )
)
# Megatron's attention module acts on these. A plan's attention needs their defaults.
_ATTENTION_FIELDS = re.compile(
    "context_parallel_size|hierarchical_context_parallel_sizes|softmax_type|attention_output_gate"
    "|qk_l2_norm|attn_logit_softcapping"
)
# Any field in no list must keep its default, so one that a later release adds is refused.
_FREE_FIELDS = re.compile(
    "|".join(
        (
            # Megatron acts on these outside the layers.
            "recompute_(granularity|method|num_layers|modules)",
            "num_layers|num_layers_in_(first|last)_pipeline_stage|variable_seq_lengths",
            "pipeline_model_parallel_(size|layout|comm_backend)|pipeline_dtype",
            "virtual_pipeline_model_parallel_size|microbatch_group_size_per_vp_stage",
            "deallocate_pipeline_outputs|account_for_(embedding|loss)_in_pipeline_split",
            "overlap_p2p_comm(_warmup_flush)?|batch_p2p_(comm|sync)|use_ring_exchange_p2p",
            "num_microbatches_with_partial_activation_checkpoints|distribute_saved_activations",
            "(finalize_model_grads|grad_scale|no_sync|grad_sync|param_sync)_func",
            "(embedding_)?init_method(_std)?|output_layer_init_method|perform_initialization",
            "use_cpu_initialization|(use_te|inference)_rng_tracker|timers|barrier_with_L1_time",
            "cross_entropy_(loss_fusion|fusion_impl)|calculate_per_token_loss",
            "defer_embedding_wgrad_compute|wgrad_deferral_limit|clone_scatter_output_in_embedding",
            "config_logger_dir|hetereogenous_dist_checkpoint|inference_sampling_seed",
            "max_seq_length_per_sample",
            # These choose among kernels that compute the same.
            "(gradient_accumulation|masked_softmax|bias_dropout|apply_rope)_fusion",
            "attention_backend|flash_attention_version|transformer_impl|fused_residual_rmsnorm",
            "persist_layer_norm|memory_efficient_layer_norm|fused_single_qkv_rope",
            "apply_query_key_layer_scaling|attention_softmax_in_fp32",
            "disable_bf16_reduced_precision_matmul|disable_parameter_transpose_cache",
            "async_tensor_model_parallel_allreduce",
            # These only tune a feature whose own switch is refused.
            "tp_comm_(?!overlap$).*|moe_.*|expert_tensor_parallel_size|cp_comm_type",
            "fp8_.*|fp4_.*|tp_only_amax_red|first_last_layers_bf16|autocast_dtype",
            "num_layers_at_(start|end)_in_bf16",
            "cuda_graph_(?!impl).*|_?cpu_offloading_.*|offload_modules|min_offloaded_tensor_size",
            "(expert_)?tensor_parallel_num_(weight|sequence)_shards",
            "hash_moe_vocab_size|inference_moe_.*",
            "inference_(cuda_graph_scope|grouped_gemm_backend)|batch_invariant_(?!mode).*",
            "mtp_(loss_scaling_factor|grad_scale_func)|csa_.*|gd[np]_.*|mhc_.*",
            "qk_clip_.*|dsa_.*|mamba_.*|use_mamba_.*",
            "linear_(attention_freq|conv_kernel_dim|(key|value)_head_dim|num_(key|value)_heads)",
        )
    )
)
#: No fields, but Megatron looks for them on a config.
_YARN_ATTRIBUTES = ("yarn_rotary_scaling_factor", "yarn_mscale", "yarn_mscale_all_dim")


class Settings:
    """What a config said of the layers when they were built."""

    def __init__(self, config: Any) -> None:
        self.config = config
        fields = (field.name for field in dataclasses.fields(TransformerConfig))
        self._names = [*itertools.filterfalse(_FREE_FIELDS.fullmatch, fields), *_YARN_ATTRIBUTES]
        self._built = [copy.copy(each) if type(each) is list else each for each in self._read()]

    def is_current(self) -> bool:
        return self._read() == self._built

    def refuse_edits(self) -> None:
        if not self.is_current():
            lines = [
                f"  {name}={now!r}: it was {before!r}"
                for name, now, before in zip(self._names, self._read(), self._built, strict=True)
                if now != before
            ]
            heading = "tpo cannot honour settings that changed after the model was built:"
            raise SettingError("\n".join([heading, *lines, "Set them before building it."]))

    def _read(self) -> list[object]:
        return list(map(vars(self.config).get, self._names))


def check_config(config: Any, keeps_attention: bool) -> None:
    """Raises one `SettingError` that names every setting in the way."""
    objections = list(_objections(config))
    if not keeps_attention:
        for name, remedy in attention_objections(config):
            objections.append((name, f"{remedy}, or {KEEP_ATTENTION}"))
    lines = [f"  {name}={getattr(config, name)!r}: {remedy}" for name, remedy in objections]
    if lines:
        raise SettingError("\n".join(["tpo cannot honour these Megatron settings:", *lines]))


def activation_of(config: Any) -> str | None:
    """The function's name in the `tpo` dialect."""
    # Megatron's fused GELU and Transformer Engine's are the tanh approximation.
    is_fused = config.bias_activation_fusion or config.use_te_activation_func
    names = {
        functional.silu: "silu",
        functional.relu: "relu",
        functional.gelu: "gelu_tanh" if is_fused else "gelu",
        fast_gelu: "gelu_tanh",
    }
    return names.get(config.activation_func)


def dtype_of(config: Any) -> torch.dtype:
    """What the parameters are once Megatron's `Float16Module` has converted them."""
    if config.bf16 or config.fp16:
        return torch.bfloat16 if config.bf16 else torch.float16
    dtype: torch.dtype = config.params_dtype
    return dtype


def attention_objections(config: Any) -> Iterator[tuple[str, str]]:
    """The settings that only Megatron's attention module honours, each with a remedy."""
    for name, remedy in _changed_fields(config):
        if _ATTENTION_FIELDS.fullmatch(name):
            yield name, remedy
    if config.attention_dropout:
        yield "attention_dropout", "set it to 0"
    if config.num_query_groups % (tp := config.tensor_model_parallel_size):
        yield "num_query_groups", f"use a tensor_model_parallel_size that divides it, not {tp}"
    if config.qk_layernorm and config.normalization != "RMSNorm":
        yield "qk_layernorm", "use normalization='RMSNorm'"
    scale = config.softmax_scale
    if scale is not None and abs(scale * config.kv_channels**0.5 - 1) > 1e-6:
        yield "softmax_scale", "leave it at None, which is 1 / sqrt(kv_channels)"
    if config.window_size and (config.window_size[0] < 0 or config.window_size[1] != 0):
        yield "window_size", "use None or a causal window (N, 0)"


@functools.cache
def _plain_config() -> Any:
    return TransformerConfig(num_layers=1, hidden_size=8, num_attention_heads=1)


def _changed_fields(config: Any) -> Iterator[tuple[str, str]]:
    """A config rewrites some defaults as it is made, so what a plain one holds counts as one."""
    for field in dataclasses.fields(TransformerConfig):
        make_default = field.default_factory
        default = field.default if make_default is dataclasses.MISSING else make_default()
        if getattr(config, field.name) not in (default, getattr(_plain_config(), field.name)):
            yield field.name, f"leave it at {default!r}"


def _objections(config: Any) -> Iterator[tuple[str, str]]:
    for name, remedy in _changed_fields(config):
        if not any(
            each.fullmatch(name) for each in (_PLAN_FIELDS, _ATTENTION_FIELDS, _FREE_FIELDS)
        ):
            yield name, remedy
    if config.hidden_dropout:
        yield "hidden_dropout", "set it to 0"
    if config.tensor_model_parallel_size > 1 and not config.sequence_parallel:
        yield "sequence_parallel", "set it to True"
    if config.normalization not in ("LayerNorm", "RMSNorm"):
        yield "normalization", "use 'LayerNorm' or 'RMSNorm'"
    if activation_of(config) is None:
        yield "activation_func", "use F.silu, F.gelu, F.relu or Megatron's fast_gelu"
    if config.recompute_granularity == "selective" and set(config.recompute_modules) - {
        "core_attn"
    }:
        yield "recompute_modules", "leave it at None, and give recompute='selective' to block_spec"
    if _mixes_up_transfers(config):
        remedy = "set it to True and batch_p2p_comm to False, or two interleaved stages mix up"
        yield "overlap_p2p_comm", f"{remedy} activations and gradients"


def _mixes_up_transfers(config: Any) -> bool:
    """A stage's two neighbours are then one rank, which pairs a batch's transfers by their order.

    Changing lengths send their shapes in such a batch, whatever `batch_p2p_comm` says.
    """
    return bool(
        config.pipeline_model_parallel_size == 2
        and config.virtual_pipeline_model_parallel_size
        and not config.overlap_p2p_comm
        and (config.batch_p2p_comm or config.variable_seq_lengths)
    )
