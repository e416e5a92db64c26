"""The modules that own a layer's parameters, with Megatron's shapes, names and initial values."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import torch
from megatron.core import tensor_parallel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.transformer.identity_op import IdentityOp

from tpo.megatron._settings import SettingError

_passing = contextvars.ContextVar[tuple[torch.nn.Module, ...]]("passing", default=())


@contextlib.contextmanager
def projections_in_plans(attention: Any) -> Iterator[None]:
    """Meanwhile this `SelfAttention` takes the result of `linear_qkv`, and returns the heads."""
    token = _passing.set((attention.linear_qkv, attention.linear_proj))
    try:
        yield
    finally:
        _passing.reset(token)


class Owner(torch.nn.Module):
    """A plan does this module's arithmetic."""

    def forward(self, rows: object = None, *_: object, **__: object) -> tuple[object, None]:
        if self in _passing.get():
            return rows, None
        raise SettingError(
            "tpo cannot honour a call of a layer's inner module, since a plan does its work; call "
            "the layer, or use one of Megatron's own specs"
        )

    def mark_parameters(self) -> None:
        """The plan sums replicated parameters' gradients, so `finalize_model_grads` must not."""

    def operand(self, name: str) -> torch.Tensor:
        """What the plan reads for a parameter."""
        parameter: torch.Tensor = getattr(self, name)
        return parameter


class _ColumnLinear(Owner, tensor_parallel.ColumnParallelLinear):  # type: ignore[misc]
    pass


class _NormedColumnLinear(_ColumnLinear):
    """Also owns the norm before it, as Transformer Engine's `LayerNormLinear` does."""

    def __init__(self, input_size: int, output_size: int, *, config: Any, **others: Any) -> None:
        super().__init__(input_size, output_size, config=config, **others)
        norm = _torch_norm(config, input_size, config.layernorm_epsilon)
        for name, parameter in norm.named_parameters():
            self.register_parameter(f"layer_norm_{name}", parameter)
        # Optimizers' checkpoints go by the order of parameters, and there the norm's come first.
        for name in ("weight", "bias"):
            self._parameters[name] = self._parameters.pop(name)

    def mark_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            if name.startswith("layer_norm_"):
                vars(parameter)["sequence_parallel"] = False


class _RowLinear(Owner, tensor_parallel.RowParallelLinear):  # type: ignore[misc]
    def mark_parameters(self) -> None:
        if self.bias is not None:
            vars(self.bias)["sequence_parallel"] = False


class _Norm(Owner):
    def __init__(self, config: Any, hidden_size: int, eps: float) -> None:
        super().__init__()
        self.eps = eps
        for name, parameter in _torch_norm(config, hidden_size, eps).named_parameters():
            self.register_parameter(name, parameter)

    def mark_parameters(self) -> None:
        for parameter in self.parameters():
            vars(parameter)["sequence_parallel"] = False


class _HeadNorm(_Norm):
    def __init__(self, config: Any, hidden_size: int, eps: float) -> None:
        super().__init__(config, hidden_size, eps)
        self._tp = config.tensor_model_parallel_size

    def operand(self, name: str) -> torch.Tensor:
        """`finalize_model_grads` sums these gradients by their name, so each rank gives a share."""
        weight, tp = super().operand(name), self._tp
        if hasattr(weight, "main_grad") and weight.requires_grad and torch.is_grad_enabled():
            weight = weight.view_as(weight)
            weight.register_hook(lambda gradient: gradient / tp)
        return weight


class TorchNorm:
    """PyTorch's, on a rank's own rows or heads. Megatron's wrapper refuses sequence parallelism."""

    def __new__(cls, config: Any, hidden_size: int, eps: float) -> Any:
        norm = _torch_norm(config, hidden_size, eps)
        for parameter in norm.parameters():
            vars(parameter)["sequence_parallel"] = config.sequence_parallel
        return norm


def layer_submodules(config: Any, names: str, core_attention: type | None) -> Any:
    """Those of Megatron's local spec, which also maps their keys to Transformer Engine's."""
    layer = get_gpt_layer_local_spec(
        qk_layernorm=config.qk_layernorm, qk_l2_norm=config.qk_l2_norm
    ).submodules
    attention = layer.self_attention.submodules
    is_partial = isinstance(layer.mlp, functools.partial)  # From megatron-core 0.18 on.
    mlp = layer.mlp.keywords["submodules"] if is_partial else layer.mlp.submodules
    is_local = names == "local"
    layer.input_layernorm = layer.pre_mlp_layernorm = _Norm if is_local else IdentityOp
    attention.linear_qkv = mlp.linear_fc1 = _ColumnLinear if is_local else _NormedColumnLinear
    attention.linear_proj = mlp.linear_fc2 = _RowLinear
    if core_attention:
        attention.core_attention = core_attention
    if config.qk_layernorm and not config.qk_l2_norm:
        attention.q_layernorm = attention.k_layernorm = TorchNorm if core_attention else _HeadNorm
    return layer


def contents_of(spec: Any) -> object:
    """A spec as a value that can be compared, which a `functools.partial` in it cannot."""
    if isinstance(spec, functools.partial):
        return spec.func, spec.args, contents_of(spec.keywords)
    if isinstance(spec, dict):
        return {name: contents_of(each) for name, each in spec.items()}
    if dataclasses.is_dataclass(spec) and not isinstance(spec, type):
        return type(spec), contents_of(vars(spec))
    return spec


def local_name_of(name: str) -> str:
    """Of a parameter in a layer, whichever names that has."""
    name = name.replace("self_attention.linear_qkv.layer_norm_", "input_layernorm.")
    return name.replace("mlp.linear_fc1.layer_norm_", "pre_mlp_layernorm.")


def _torch_norm(config: Any, size: int, eps: float) -> torch.nn.Module:
    is_rms = config.normalization == "RMSNorm"
    kind = torch.nn.RMSNorm if is_rms else torch.nn.LayerNorm
    device = None if config.use_cpu_initialization else torch.cuda.current_device()
    norm = kind(size, eps=eps, device=device, dtype=config.params_dtype)
    if is_rms:  # For the optimizer's `rmsnorm_weight_decay_mult`.
        vars(norm.weight)["is_rmsnorm_weight"] = True
    return norm
