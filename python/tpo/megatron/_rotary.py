"""The rotary embedding that `GPTModel` makes of its arguments, as a plan computes it."""

from dataclasses import dataclass
from typing import Any

import torch
from megatron.core.models.common.embeddings import RotaryEmbedding, YarnRotaryEmbedding
from megatron.core.models.common.embeddings.yarn_rotary_pos_embedding import (
    _yarn_get_concentration_factor_from_config as attention_factor_of,
)

from tpo.megatron._settings import SettingError

_SAME_ARGUMENTS = "give block_spec the same position arguments as GPTModel"


@dataclass(frozen=True)
class Rotary:
    base: float
    #: The kind and the numbers of a `#tpo.rotary_scaling`.
    scaling: tuple[str, dict[str, float | int]] | None
    #: Megatron's own module for the same arguments.
    reference: Any


def rotary_of(
    config: Any,
    position_embedding_type: str,
    rotary_base: float,
    rotary_percent: float,
    rope_scaling: bool,
    rope_scaling_factor: float,
    seq_len_interpolation_factor: float | None,
) -> Rotary | None:
    kind = getattr(config, "position_embedding_type", position_embedding_type)
    if kind in ("learned_absolute", "none"):
        return None
    if kind not in ("rope", "yarn"):
        raise SettingError(
            f"tpo cannot honour position_embedding_type={kind!r}; "
            "use 'rope', 'yarn', 'learned_absolute' or 'none'"
        )
    if rotary_percent != 1:
        raise SettingError(f"tpo cannot honour rotary_percent={rotary_percent}; leave it at 1.0")
    if kind == "yarn":
        return _yarn(config, rotary_base)
    if attention_factor_of(config) != 1:
        raise SettingError(
            f"tpo cannot honour yarn_rotary_scaling_factor={config.yarn_rotary_scaling_factor} "
            "with position_embedding_type='rope'; use 'yarn'"
        )
    if rope_scaling and seq_len_interpolation_factor is not None:
        raise SettingError(
            f"tpo cannot honour seq_len_interpolation_factor={seq_len_interpolation_factor} "
            "with rope_scaling=True; use one of them"
        )

    scaling: tuple[str, dict[str, float | int]] | None = None
    if rope_scaling:
        scaling = "llama3", {"factor": float(rope_scaling_factor), "original_positions": 8192}
    elif seq_len_interpolation_factor is not None:
        scaling = "linear", {"factor": float(seq_len_interpolation_factor)}
    reference = RotaryEmbedding(
        config.kv_channels,
        rotary_percent,
        seq_len_interpolation_factor=seq_len_interpolation_factor,
        rotary_base=rotary_base,
        rope_scaling=rope_scaling,
        rope_scaling_factor=rope_scaling_factor,
        use_cpu_initialization=True,
    )
    return Rotary(float(rotary_base), scaling, reference)


def check_angles(rotary: Rotary | None, angles: torch.Tensor | None) -> bool:
    """Holds the model's `rotary_pos_emb` to the plan's. False if it is too short to tell."""
    if rotary is None or angles is None:
        if rotary is None and angles is None:
            return True
        has = "has no" if angles is None else "has a"
        raise SettingError(
            f"the model {has} rotary embedding, unlike the spec's position_embedding_type; "
            + _SAME_ARGUMENTS
        )
    if len(angles) < 2:
        return False
    expected = rotary.reference(2)
    expected = (expected[0] if isinstance(expected, tuple) else expected)[1].cpu()
    found = angles[1].float().cpu()
    if found.shape != expected.shape or not torch.allclose(found, expected, rtol=1e-4, atol=0):
        raise SettingError(
            "the model's rotary frequencies differ from the spec's in rotary_base "
            f"({rotary.base:g} in the spec), rotary_percent or their scaling; {_SAME_ARGUMENTS}"
        )
    return True


def _yarn(config: Any, base: float) -> Rotary:
    numbers = {
        "factor": float(config.yarn_rotary_scaling_factor),
        "original_positions": int(config.yarn_original_max_position_embeddings),
        "beta_fast": float(config.yarn_beta_fast),
        "beta_slow": float(config.yarn_beta_slow),
        "truncates": int(config.yarn_correction_range_round_to_int),
        "attention_factor": float(attention_factor_of(config)),
    }
    reference = YarnRotaryEmbedding(
        config.kv_channels,
        rotary_base=base,
        scaling_factor=numbers["factor"],
        original_max_position_embeddings=numbers["original_positions"],
        beta_fast=numbers["beta_fast"],
        beta_slow=numbers["beta_slow"],
        correction_range_round_to_int=bool(numbers["truncates"]),
        use_cpu_initialization=True,
    )
    return Rotary(float(base), ("yarn", numbers), reference)
