"""What a sharded language model returns. Importing this imports transformers."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from transformers.modeling_outputs import CausalLMOutputWithPast


@dataclass
class ScoredOutput(CausalLMOutputWithPast):  # type: ignore[misc]
    """Each of these is shaped like the labels, and is 0 where a label is not scored."""

    log_probs: torch.Tensor | None = None
    entropy: torch.Tensor | None = None
    is_scored: torch.Tensor | None = None
    #: Whether the label is the most likely token.
    is_top1: torch.Tensor | None = None
    mean_logits: torch.Tensor | None = None
    log_sum_sq_probs: torch.Tensor | None = None
