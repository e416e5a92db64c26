"""Finds what was done to a transformers model that a plan compiled from its config would drop.

The model is compared with a twin that transformers builds from the same config.
"""

from __future__ import annotations

import copy
import functools
import inspect
import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import torch
import transformers
from torch import nn
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from tpo._sharding.hooks import GLOBAL_HOOKS, hooks_of, is_fsdp_hook
from tpo._sharding.inner import inner_forward
from tpo.errors import ArgumentError, CompileError

_LIBRARIES = ("kernels", "torch", "transformers")
#: They only prepare for checkpointing, and for outputs that a sharded model refuses.
_IDLE_HOOKS = ("make_inputs_require_grads", "output_capturing_hook")
_DROPOUT_RATES = ("p", "attention_dropout")
#: The plan follows the modules in these, or no forward pass reads them.
_FREE_ATTRIBUTES = frozenset(
    {*_DROPOUT_RATES, "padding_idx", "training", "gradient_checkpointing", "inplace", "loss_type"}
    | {"layer_idx", "vocab_size", "name_or_path", "max_seq_len_cached", "original_max_seq_len"}
)
#: Trainers and `save_pretrained` set these, and no plan depends on them.
_IDLE_KEYS = (
    *("_name_or_path", "architectures", "transformers_version", "dtype", "use_cache"),
    *("bos_token_id", "eos_token_id", "return_dict"),
)
_ACTIVATION_KEYS = ("activation_function", "hidden_activation", "hidden_act")
#: What a plan computes for each name. The compiler refuses the others.
_ACTIVATIONS: dict[object, Any] = {
    **dict.fromkeys(["silu", "swish"], nn.functional.silu),
    **dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], nn.GELU("tanh").forward),
    "gelu": nn.functional.gelu,
    "relu": nn.functional.relu,
}
_SCALARS = (bool, int, float, str, type(None))


def stock_class_of(model: object) -> Any:
    """The class of transformers' own that `model` is, or derives from."""
    if not isinstance(model, transformers.PreTrainedModel):
        raise ArgumentError(
            f"tpo.shard takes a transformers model, not {type(model).__name__}; merge adapters "
            "first, and wrap the model afterwards"
        )
    names = transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    stock: Any = getattr(transformers, names.get(model.config.model_type, ""), None)
    if stock is None or not isinstance(model, stock):
        raise ArgumentError(
            f"{type(model).__name__} is none of transformers' own causal language models; load it "
            "with AutoModelForCausalLM, without trust_remote_code"
        )
    if getattr(model.config, "vision_config", None) is not None:
        raise ArgumentError(
            f"{type(model).__name__} has a vision tower, which tpo does not run; load its language "
            "model alone, with a class such as Gemma3ForCausalLM"
        )
    return stock


def is_stock(function: object) -> bool:
    """Whether transformers or PyTorch wrote it, and all that it wraps."""
    return all(origin_of(each).partition(".")[0] in _LIBRARIES for each in _layers_of(function))


class Audit:
    """Raises if the config's plan is not what `model` computes.

    `is_current` then tells whether it still is, quickly enough for every call.
    """

    def __init__(self, model: Any, stock: Any) -> None:
        #: Pairs of a mapping that the result depends on, and a copy of what it held.
        self._live: list[Any] = []
        self._copies: list[Any] = []
        self._bindings: list[tuple[Mapping[str, Any], str, object]] = []
        self._modules: list[nn.Module] = []
        self._tables: list[torch.Tensor] = []
        self._dropout: str | None = None
        self._stock_functions: set[object] = set()

        self._watch(vars(model.config), copy.deepcopy(vars(model.config)))
        self._check_attention(model.config._attn_implementation)
        for hooks in GLOBAL_HOOKS:
            self._watch(hooks, dict(hooks))
            if not all(map(is_stock, hooks.values())):
                _refuse("a global hook applies to every module", "remove it")
        ropes = getattr(model.config, "rope_parameters", None) or {}
        # Gemma 3 has one for each kind of layer.
        for each in (ropes, *ropes.values()):
            if isinstance(each, dict) and (rope := each.get("rope_type")) in ROPE_INIT_FUNCTIONS:
                self._check_function(f"the rope scaling {rope!r}", ROPE_INIT_FUNCTIONS[rope])
        keys = vars(model.config)
        self._activation = next(filter(None, map(keys.get, _ACTIVATION_KEYS)), None)
        twin = _build_twin(stock, _describe(model.config))
        try:
            self._check_code(stock)
            self._compare_children("", model, twin)
        except ArgumentError:
            _build_twin.cache_clear()  # Patched code may have built it.
            raise
        self._types = list(map(type, self._modules))
        self._table_states = self._states_of_tables()
        #: The config that describes the modules as they are.
        self.description = _follow_modules(model)

    def is_current(self) -> bool:
        try:
            is_same = self._live == self._copies
        except RuntimeError:  # A tensor has been replaced, and == has no single answer for two.
            return False
        return (
            is_same
            and list(map(type, self._modules)) == self._types
            and all(names.get(name) is value for names, name, value in self._bindings)
            and self._states_of_tables() == self._table_states
        )

    def refuse_dropout(self) -> None:
        if self._dropout:
            raise CompileError(
                f"{self._dropout}, and tpo has no dropout; call eval(), or give tpo.shard "
                "no_dropout=True to train without it"
            )

    def _watch(self, live: object, held: object) -> None:
        self._live.append(live)
        self._copies.append(held)

    def _bind(self, names: Mapping[str, Any], name: str) -> Any:
        self._bindings.append((names, name, names.get(name)))
        return names.get(name)

    def _states_of_tables(self) -> list[object]:
        """Values on a GPU cannot be read without waiting for it."""
        return [each.tolist() if each.is_cpu else each._version for each in self._tables]

    def _check_attention(self, name: str | None) -> None:
        self._watch(
            ALL_ATTENTION_FUNCTIONS._local_mapping, {**ALL_ATTENTION_FUNCTIONS._local_mapping}
        )
        self._bind(ALL_ATTENTION_FUNCTIONS._global_mapping, name or "")
        if name in ALL_ATTENTION_FUNCTIONS and not is_stock(ALL_ATTENTION_FUNCTIONS[name]):
            _refuse(f"the attention {name!r} is not transformers' own", "use 'sdpa'")

    def _check_code(self, kind: type) -> None:
        """Libraries such as Liger patch a class's methods, or the functions that they call."""
        owner = next((each for each in kind.__mro__ if "forward" in vars(each)), kind)
        if kind not in self._stock_functions:
            self._stock_functions.add(kind)
            self._bind(vars(kind), "forward")
            self._check_function(f"{kind.__name__}.forward", vars(owner)["forward"])
            if kind.__module__.startswith("transformers.models."):  # It builds the twin too.
                for name, method in inspect.getmembers(kind, inspect.isfunction):
                    if name == "__init__" or "rope" in name:
                        self._check_function(f"{kind.__name__}.{name}", method)

    def _check_function(self, name: str, function: object) -> None:
        if function in self._stock_functions:
            return
        if not is_stock(function):
            _refuse(f"{name} comes from {origin_of(function)}", "leave the model's code unpatched")
        self._stock_functions.add(function)
        *_, innermost = _layers_of(function)
        if origin_of(innermost).startswith("transformers.models.") and hasattr(
            innermost, "__code__"
        ):
            names = vars(sys.modules[origin_of(innermost)])
            for used in innermost.__code__.co_names:
                if callable(names.get(used)) and not isinstance(names[used], type):
                    self._check_function(used, self._bind(names, used))

    def _compare_children(self, prefix: str, module: nn.Module, twin: nn.Module) -> None:
        self._watch(module._modules, dict(module._modules))
        for name in sorted(module._modules.keys() ^ twin._modules.keys()):
            if name in twin._modules:
                _refuse(f"{prefix}{name} is missing", "make the config say so")
            # A subclass's own forward pass may call one. It has no parameters to keep alike.
            if prefix or list(module.get_submodule(name).parameters()):
                _refuse(f"{prefix}{name} was added", "merge or remove it")
        ours, theirs = (
            {name: None if each is None else list(each.shape) for name, each in slots.items()}
            for slots in (module._parameters, twin._parameters)
        )
        for name in sorted(ours.keys() | theirs.keys()):
            if ours.get(name) != theirs.get(name):
                found, wanted = (each.get(name) or "absent" for each in (ours, theirs))
                _refuse(f"{prefix}{name} is {found}, but by the config {wanted}", "make them agree")
            if ours.get(name) is None:
                self._bind(module._parameters, name)
        for name, child in twin.named_children():
            self._compare(f"{prefix}{name}", module._modules[name], child)

    def _compare(self, path: str, module: Any, twin: nn.Module) -> None:
        kind = type(module)
        if kind.__module__.startswith("torch.distributed.fsdp"):
            kind = kind.__bases__[-1]
        if kind is not type(twin):
            is_namesake = kind.__name__ == type(twin).__name__
            name = f"{kind.__module__}.{kind.__name__}" if is_namesake else kind.__name__
            _refuse(
                f"{path} is a {name}, but by the config a {type(twin).__name__}",
                "put the original back: merge an adapter, or use gradient_checkpointing_enable()",
            )
        self._modules.append(module)
        self._watch(vars(module), dict(vars(module)))
        self._check_code(kind)
        if path.endswith((".act", ".act_fn", ".activation_fn")):
            _check_activation(path, module, self._activation)
        self._check_hooks(path, module)
        for name, value in vars(module).items():
            if value is not inner_forward and callable(getattr(kind, name, None)):
                _refuse(f"{path}.{name} was replaced", "put the original back")
            if name in _DROPOUT_RATES and module.training and value:
                self._dropout = f"{path}.{name} is {value}"
        for name, wanted in vars(twin).items():
            if name[0] != "_" and name not in _FREE_ATTRIBUTES and isinstance(wanted, _SCALARS):
                found = getattr(module, name, None)
                if not isinstance(found, _SCALARS) or found != wanted:
                    _refuse(
                        f"{path}.{name} is {found!r}, but by the config {wanted!r}",
                        "give from_pretrained the setting, so that both have it",
                    )
        if twin._buffers:
            self._compare_tables(path, module, twin)
        self._compare_children(f"{path}.", module, twin)

    def _check_hooks(self, path: str, module: nn.Module) -> None:
        for hooks in hooks_of(module):
            self._watch(hooks, hooks.copy())
            for hook in hooks.values():
                is_idle = is_stock(hook) and getattr(hook, "__name__", "") in _IDLE_HOOKS
                if not is_idle and not is_fsdp_hook(hook):
                    _refuse(
                        f"{path} has a hook",
                        "remove it; hooks on the whole model and on its parameters do run",
                    )

    def _compare_tables(self, path: str, module: nn.Module, twin: nn.Module) -> None:
        """`model.to(dtype)` rounds a rotary table, which a plan computes in full."""
        for name, wanted in twin.named_buffers(recurse=False):
            found = self._bind(module._buffers, name)
            if found is not None and found.is_meta:
                continue
            roundings = (torch.float32, torch.float16, torch.bfloat16)
            if (found is None or found.shape != wanted.shape) or not any(
                torch.allclose(found.float().cpu(), wanted.to(each).float(), rtol=1e-6, atol=0)
                for each in roundings
            ):
                _refuse(
                    f"{path}.{name} is not what the config gives",
                    "give from_pretrained the rope_parameters, so that both have them",
                )
            self._tables.append(found)


def _refuse(finding: str, advice: str) -> NoReturn:
    raise ArgumentError(f"{finding}, which a sharded model would not follow; {advice}")


def _check_activation(path: str, module: nn.Module, name: object) -> None:
    """transformers looks it up in a table, which the twin would follow too."""
    x = torch.linspace(-8, 8, 33, dtype=torch.float32, device="cpu")
    if name in _ACTIVATIONS and (module.forward(x.clone()) - _ACTIVATIONS[name](x)).norm() > 1e-4:
        _refuse(f"{path} does not compute {name}", "put the original back")


def _layers_of(function: Any) -> Iterator[Any]:
    while function is not None:
        yield function
        function = getattr(function, "__wrapped__", None)


def _describe(config: Any) -> str:
    """As JSON. The ranks' files may lie in different places."""
    keys = json.loads(config.to_json_string(use_diff=False))
    return json.dumps({key: keys[key] for key in sorted(keys) if key not in _IDLE_KEYS})


@functools.lru_cache(maxsize=4)
def _build_twin(stock: Any, description: str) -> nn.Module:
    """Only its buffers, such as rotary tables, hold values."""
    keys = json.loads(description) | {"pad_token_id": None}
    try:
        config = stock.config_class.from_dict(keys, attn_implementation="eager")
        with torch.device("meta"):
            twin: nn.Module = stock(config)
    except Exception as error:
        raise ArgumentError(f"transformers builds no model from the config: {error}") from error
    with torch.device("cpu"):
        for module in twin.modules():
            if hasattr(module, "scalar_embed_scale"):
                module._buffers["embed_scale"] = torch.tensor(module.scalar_embed_scale)
            elif module._buffers:
                module._buffers = type(module)(config)._buffers
    return twin


def _follow_modules(model: Any) -> dict[str, Any]:
    """People edit these keys after loading, when the modules no longer read them."""
    keys: dict[str, Any] = json.loads(_describe(model.config))
    embedding = model.get_input_embeddings()
    keys["pad_token_id"] = embedding.padding_idx
    keys["tie_word_embeddings"] = embedding.weight is model.get_output_embeddings().weight
    if not any(hasattr(each, "layer_type") for each in model.modules()):
        keys.pop("layer_types", None)
    return keys


def origin_of(function: Any) -> str:
    """The Python module that defines it. `functools.wraps` fakes `__module__`, but not this."""
    function = function.func if isinstance(function, functools.partial) else function
    return str(getattr(function, "__globals__", {}).get("__name__") or type(function).__module__)
