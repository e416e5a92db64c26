"""The modules that own a layer's parameters, with Megatron's shapes, names and initial values."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from megatron.core import tensor_parallel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec

from tpo.megatron._settings import SettingError


class _Owner:
    """A plan does this module's arithmetic. Calling it only runs its hooks."""

    def forward(self) -> None:
        pass


class _ColumnLinear(_Owner, tensor_parallel.ColumnParallelLinear):  # type: ignore[misc]
    pass


class _RowLinear(_Owner, tensor_parallel.RowParallelLinear):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if self.bias is not None:
            # The plan sums this gradient over the group, so `finalize_model_grads` must not.
            self.bias.sequence_parallel = False


class _Norm(_Owner, torch.nn.Module):
    def __init__(self, config: Any, hidden_size: int, eps: float) -> None:
        super().__init__()
        for name, parameter in _torch_norm(config, hidden_size, eps).named_parameters():
            self.register_parameter(name, parameter)


class _HeadNorm(_Norm):
    def __init__(self, config: Any, hidden_size: int, eps: float) -> None:
        super().__init__(config, hidden_size, eps)
        # Megatron picks these gradients by name to sum them, unless told to average. The plan has
        # summed them already, and the average of equal values leaves them as they are.
        vars(self.weight)["average_gradients_across_tp_domain"] = True


class FinalNorm:
    """PyTorch's norm on a rank's own rows. Megatron's wrapper refuses sequence parallelism."""

    def __new__(cls, config: Any, hidden_size: int, eps: float) -> Any:
        norm = _torch_norm(config, hidden_size, eps)
        for parameter in norm.parameters():
            vars(parameter)["sequence_parallel"] = config.sequence_parallel
        return norm


def layer_submodules(config: Any) -> Any:
    """Those of Megatron's local spec, which also maps their keys to Transformer Engine's."""
    layer = get_gpt_layer_local_spec(qk_layernorm=config.qk_layernorm).submodules
    attention, mlp = layer.self_attention.submodules, layer.mlp.submodules
    layer.input_layernorm = layer.pre_mlp_layernorm = _Norm
    attention.linear_qkv = mlp.linear_fc1 = _ColumnLinear
    attention.linear_proj = mlp.linear_fc2 = _RowLinear
    if config.qk_layernorm:
        attention.q_layernorm = attention.k_layernorm = _HeadNorm
    return layer


def fetch(layers: Sequence[torch.nn.Module], name: str) -> torch.Tensor:
    """`LAYER.KEY`, once its module's hooks have waited for the optimizer to gather it."""
    index, _, key = name.partition(".")
    path, _, attribute = key.rpartition(".")
    owner = layers[int(index)].get_submodule(path)
    if not isinstance(owner, _Owner):
        raise SettingError(
            f"tpo cannot honour the {type(owner).__name__} that replaced {path}; "
            "adapters need one of Megatron's own specs"
        )
    owner()
    parameter: torch.Tensor = getattr(owner, attribute)
    if hasattr(parameter, "__fsdp_param__") or hasattr(parameter, "device_mesh"):
        raise SettingError(
            "tpo cannot honour use_megatron_fsdp or use_torch_fsdp2; use DistributedDataParallel "
            "with use_distributed_optimizer"
        )
    return parameter


def inner_modules(layer: torch.nn.Module) -> list[tuple[str, torch.nn.Module]]:
    return [(path, module) for path, module in layer.named_modules() if module is not layer]


def refuse_hooks(modules: Iterable[tuple[str, torch.nn.Module]]) -> None:
    """No activation passes through these. Megatron's own hooks only wait for parameters."""
    for path, module in modules:
        hooks = (
            *module._forward_pre_hooks.values(),
            *module._forward_hooks.values(),
            *module._backward_pre_hooks.values(),
            *module._backward_hooks.values(),
        )
        if "forward" in vars(module) or not all(map(_is_megatrons, hooks)):
            raise SettingError(
                f"tpo cannot honour a hook on {path}, or a replaced forward, since a plan does "
                "that module's work; use one of Megatron's own specs"
            )


def _is_megatrons(hook: object) -> bool:
    return str(getattr(hook, "__module__", "")).startswith("megatron.core.distributed.")


def _torch_norm(config: Any, size: int, eps: float) -> torch.nn.Module:
    kind = torch.nn.RMSNorm if config.normalization == "RMSNorm" else torch.nn.LayerNorm
    device = None if config.use_cpu_initialization else torch.cuda.current_device()
    return kind(size, eps=eps, device=device, dtype=config.params_dtype)
