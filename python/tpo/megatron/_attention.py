"""Whether a plan does a layer's attention, or Megatron's own module stays in place."""

from typing import Any

from megatron.core.extensions import transformer_engine
from megatron.core.transformer.dot_product_attention import DotProductAttention
from megatron.core.transformer.enums import AttnBackend

from tpo.errors import ArgumentError
from tpo.megatron._rotary import rotary_of
from tpo.megatron._settings import SettingError, attention_objections


def core_attention_for(
    config: Any, positions: tuple[Any, ...], attention: str | type
) -> type | None:
    """The class that Megatron's `SelfAttention` is to call, or None if a plan attends."""
    if isinstance(attention, type):
        return attention
    if attention not in ("auto", "tpo", "megatron"):
        raise ArgumentError(
            f"attention is {attention!r}; give 'auto', 'tpo', 'megatron' or a module's class"
        )
    if attention == "tpo" or (attention == "auto" and _can_plan_attend(config, positions)):
        return None
    if (
        transformer_engine.HAVE_TE
        and config.transformer_impl == "transformer_engine"
        and config.attention_backend != AttnBackend.local
    ):
        core: type = transformer_engine.TEDotProductAttention
    elif config.context_parallel_size > 1:
        raise SettingError(
            f"tpo cannot honour context_parallel_size={config.context_parallel_size} with "
            "Megatron's local attention; install Transformer Engine and use "
            "transformer_impl='transformer_engine', or give as attention a class that supports it"
        )
    else:
        core = DotProductAttention
    return core


def _can_plan_attend(config: Any, positions: tuple[Any, ...]) -> bool:
    try:
        rotary_of(config, *positions)
    except SettingError:
        return False
    return not any(attention_objections(config))
