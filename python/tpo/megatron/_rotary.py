"""The rotary embedding that `GPTModel` makes of its arguments, as a plan computes it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from megatron.core.models.common.embeddings import RotaryEmbedding, YarnRotaryEmbedding
from megatron.core.models.common.embeddings.yarn_rotary_pos_embedding import (
    _yarn_get_concentration_factor_from_config as attention_factor_of,
)

from tpo.megatron._settings import KEEP_ATTENTION, SettingError

_SAME_ARGUMENTS = "give block_spec the same position arguments as GPTModel"


@dataclass(frozen=True)
class Rotary:
    base: float
    #: How many of each head's first columns turn.
    width: int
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
            f"use 'rope', 'yarn', 'learned_absolute' or 'none', or {KEEP_ATTENTION}"
        )
    if kind == "yarn":
        if rotary_percent != 1 or config.rotary_interleaved:
            raise SettingError(
                f"tpo cannot honour rotary_percent={rotary_percent} and rotary_interleaved="
                f"{config.rotary_interleaved} with 'yarn'; use 1.0 and False, or {KEEP_ATTENTION}"
            )
        return _yarn(config, rotary_base)
    if attention_factor_of(config) != 1:
        raise SettingError(
            f"tpo cannot honour yarn_rotary_scaling_factor={config.yarn_rotary_scaling_factor} "
            f"with position_embedding_type='rope'; use 'yarn', or {KEEP_ATTENTION}"
        )
    if rope_scaling and seq_len_interpolation_factor is not None:
        raise SettingError(
            f"tpo cannot honour seq_len_interpolation_factor={seq_len_interpolation_factor} "
            f"with rope_scaling=True; use one of them, or {KEEP_ATTENTION}"
        )
    width = int(config.kv_channels * min(rotary_percent, 1))
    if width <= 0 or width % 2:
        raise SettingError(
            f"tpo cannot honour rotary_percent={rotary_percent}, which turns {width} of a head's "
            f"{config.kv_channels} columns; make that even and positive, or {KEEP_ATTENTION}"
        )

    scaling: tuple[str, dict[str, float | int]] | None = None
    if rope_scaling:
        scaling = "llama3", {"factor": float(rope_scaling_factor), "original_positions": 8192}
    elif seq_len_interpolation_factor is not None:
        scaling = "linear", {"factor": float(seq_len_interpolation_factor)}
    reference = RotaryEmbedding(
        config.kv_channels,
        rotary_percent,
        rotary_interleaved=config.rotary_interleaved,
        seq_len_interpolation_factor=seq_len_interpolation_factor,
        rotary_base=rotary_base,
        rope_scaling=rope_scaling,
        rope_scaling_factor=rope_scaling_factor,
        use_cpu_initialization=True,
    )
    return Rotary(float(rotary_base), width, scaling, reference)


class AngleCheck:
    """Holds each `rotary_pos_emb` that the model passes to the plan's angles."""

    def __init__(self, rotary: Rotary | None) -> None:
        self._rotary = rotary
        self._frequencies: torch.Tensor | None = None
        #: The latest table that passed, and its version.
        self._passed: tuple[torch.Tensor, int] | None = None

    def start(self, angles: Any) -> Callable[[], None] | None:
        """Returns what waits for the verdict. Call it with work enqueued, lest the GPU idle."""
        rotary = self._rotary
        if (rotary is None) != (angles is None):
            has = "has no" if angles is None else "has a"
            raise SettingError(
                f"the model {has} rotary embedding, unlike the spec's position_embedding_type; "
                + _SAME_ARGUMENTS
            )
        if rotary is None:
            return None
        if not isinstance(angles, torch.Tensor) or angles.requires_grad:
            raise SettingError(
                "tpo cannot honour a rotary_pos_emb that is learned, or is not one tensor; use "
                "one of Megatron's own specs"
            )
        version = 0 if angles.is_inference() else angles._version
        if self._passed and self._passed[0].is_set_to(angles) and self._passed[1] == version:
            return None
        is_alike = self._compare(rotary, angles).to("cpu", non_blocking=True)
        copied = torch.cuda.current_stream().record_event() if angles.is_cuda else None

        def finish() -> None:
            if copied:
                copied.synchronize()
            if not is_alike:
                raise SettingError(
                    "the model's rotary angles differ from the spec's in rotary_base "
                    f"({rotary.base:g} in the spec), rotary_percent, their scaling or their "
                    f"positions; {_SAME_ARGUMENTS}, and leave its rotary_pos_emb as it is"
                )
            self._passed = angles, version

        return finish

    def _compare(self, rotary: Rotary, angles: torch.Tensor) -> torch.Tensor:
        if self._frequencies is None:
            table = rotary.reference.get_emb(2)
            self._frequencies = (table[0] if isinstance(table, tuple) else table)[1]
        if angles.shape[1:] != self._frequencies.shape:
            return torch.tensor(False)
        positions = torch.arange(len(angles), device=angles.device).view(-1, 1, 1, 1)
        expected = positions * self._frequencies.to(angles.device)
        return torch.isclose(angles.float(), expected, rtol=1e-4, atol=0).all()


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
    return Rotary(float(base), config.kv_channels, ("yarn", numbers), reference)
