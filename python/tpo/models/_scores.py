"""Each token's log-probability and entropy, from a rank's columns of its logits."""

from __future__ import annotations

import enum
import functools
import importlib.util
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

#: Float32 copies are made of this share of a block's logits at a time, or of this many.
_SHARE, _FEWEST_VALUES = 32, 1 << 16
_LOWEST = torch.finfo(torch.float32).min


class Score(enum.IntEnum):
    """The columns of a token's scores. Only the first two are differentiable."""

    LOG_PROBS = 0
    ENTROPY = 1
    LOG_SUM_EXP = 2
    IS_TOP1 = 3
    MEAN_LOGITS = 4
    LOG_SUM_SQ_PROBS = 5


@dataclass(frozen=True)
class Scoring:
    """All logits are divided by `temperature` first."""

    temperature: float = 1.0
    #: Those of the last two scores that are wanted, since each may take another pass.
    extras: frozenset[Score] = frozenset()

    def measure(self, logits: torch.Tensor, labels: torch.Tensor, first: int) -> torch.Tensor:
        """What `combine` needs of these columns, which start at `first` in the vocabulary."""
        if kernels := _kernels_for(logits):
            measures: torch.Tensor = kernels.measure(logits, labels, first, self.temperature)
            return measures
        top, best = logits.max(1)
        top = (top.float() / self.temperature).clamp_(min=_LOWEST)
        sums = top.new_zeros(4, len(top))
        for rows in _slices(logits):
            shifted = self._shift(logits[rows], top[rows])
            weights = shifted.exp()
            torch.sum(weights, 1, out=sums[0, rows])
            # A logit of minus infinity has no weight. A NaN still spoils the first sum.
            sums[1, rows] = shifted.mul_(weights).nansum(1)
            if Score.LOG_SUM_SQ_PROBS in self.extras:
                sums[2, rows] = weights.square_().sum(1)
            if Score.MEAN_LOGITS in self.extras:
                sums[3, rows] = logits[rows].sum(1, dtype=torch.float32) / self.temperature
        columns, is_own = _find_labels(logits, labels, first)
        chosen = logits.gather(1, columns)[:, 0].float().where(is_own, 0) / self.temperature
        return torch.stack([top, chosen, (best + first == labels).float(), *sums])

    def combine(self, measures: torch.Tensor, vocabulary: int) -> torch.Tensor:
        """[ranks, measures, tokens] to [tokens, scores]."""
        tops, chosen, is_best, totals, moments, squares, sums = measures.unbind(1)
        top, holder = tops.max(0)
        below = (tops - top).clamp_(min=_LOWEST)
        weights = below.exp()
        total = (weights * totals).sum(0)
        logarithm = total.log()
        scores = [
            chosen.sum(0) - top - logarithm,
            logarithm - (weights * moments + weights * below * totals).sum(0) / total,
            top + logarithm,
            is_best.gather(0, holder[None])[0],
            sums.sum(0) / vocabulary,
            (weights.square() * squares).sum(0).log() - 2 * logarithm,
        ]
        return torch.stack(scores, 1)

    def differentiate(
        self,
        logits: torch.Tensor,
        labels: torch.Tensor,
        first: int,
        scores: torch.Tensor,
        gradients: tuple[torch.Tensor, torch.Tensor | None],
        out: torch.Tensor,
    ) -> None:
        """The logits' gradient, from those of the log-probabilities and of the entropy. `out` may
        be `logits`."""
        of_log_probs = gradients[0][:, None] / self.temperature
        of_entropy = None if gradients[1] is None else gradients[1][:, None] / self.temperature
        factor = -of_log_probs
        if of_entropy is not None:
            factor = factor - of_entropy * scores[:, Score.ENTROPY, None]
        if kernels := _kernels_for(logits):
            slope = torch.zeros_like(factor) if of_entropy is None else -of_entropy
            factors = [scores[:, Score.LOG_SUM_EXP, None], factor, slope, of_log_probs]
            kernels.differentiate(
                logits, labels, first, self.temperature, torch.cat(factors, 1), out
            )
            return
        columns, is_own = _find_labels(logits, labels, first)
        of_label = of_log_probs.where(is_own[:, None], 0)
        for rows in _slices(logits):
            log_probs = self._shift(logits[rows], scores[rows, Score.LOG_SUM_EXP])
            if of_entropy is None:
                result = log_probs.exp_().mul_(factor[rows])
            else:
                probs = log_probs.exp()
                result = log_probs.clamp_(min=_LOWEST).mul_(probs).mul_(-of_entropy[rows])
                result.addcmul_(probs, factor[rows])
            out[rows] = result.scatter_add_(1, columns[rows], of_label[rows])

    def _shift(self, logits: torch.Tensor, by: torch.Tensor) -> torch.Tensor:
        """In float32."""
        return torch.add(-by[:, None], logits, alpha=1 / self.temperature)


def _kernels_for(logits: torch.Tensor) -> Any:
    """None where PyTorch's own kernels must do, in several passes."""
    is_suited = logits.is_cuda and logits.numel() > 0 and logits.stride(1) == 1
    return _load_kernels(logits.device) if is_suited else None


@functools.cache
def _load_kernels(device: torch.device) -> Any:
    if importlib.util.find_spec("triton") is None:
        return None
    try:
        from tpo._operators import score_kernels

        one = torch.zeros(1, 1, dtype=torch.bfloat16, device=device)
        score_kernels.measure(one, one[0].int(), 0, 1.0)
    except Exception as error:  # Triton needs a C compiler, and Python's headers.
        warnings.warn(f"log-probabilities are slower, since Triton failed: {error}", stacklevel=1)
        return None
    return score_kernels


def _slices(logits: torch.Tensor) -> Iterator[slice]:
    step = max(-(-len(logits) // _SHARE), _FEWEST_VALUES // logits.size(1))
    return (slice(first, first + step) for first in range(0, len(logits), max(step, 1)))


def _find_labels(
    logits: torch.Tensor, labels: torch.Tensor, first: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """A valid column for each label, and whether the label lies there."""
    columns = labels.long() - first
    inside = columns.clamp(0, logits.size(1) - 1)
    return inside[:, None], inside == columns
