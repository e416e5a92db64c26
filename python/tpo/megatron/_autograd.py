"""One call of a plan in Megatron's autograd graph, with its gradients added to `main_grad`."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from tpo._memory import dense
from tpo.batch import Batch
from tpo.executable import Executable


def run_plan(
    executable: Executable, batch: Batch, hidden: torch.Tensor, weights: Sequence[torch.Tensor]
) -> torch.Tensor:
    output: torch.Tensor = _Call.apply(executable, batch, hidden, *weights)  # type: ignore[no-untyped-call]
    return output


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, executable: Executable, batch: Batch, hidden: torch.Tensor, *weights: torch.Tensor
    ) -> torch.Tensor:
        # A pipeline stage needs an output that is no view, and frees it once it is sent. The last
        # op of a layer is a sum, so the backward pass does not read it.
        output = torch.empty_like(hidden, memory_format=torch.contiguous_format)
        inputs, bound = _rows(hidden), executable.bind(weights)
        _, saved = executable.forward(batch, [inputs], bound, [_rows(output)])
        ctx.executable, ctx.batch, ctx.weights = executable, batch, bound
        ctx.save_for_backward(inputs, saved)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, saved = ctx.saved_tensors
        weights = ctx.weights.tensors
        sums = [
            _sum_for(weight) if info.has_gradient else None
            for weight, info in zip(weights, ctx.weights.infos, strict=True)
        ]
        (input_gradient,) = ctx.executable.backward(
            ctx.batch, [inputs], ctx.weights, [None], saved, [_rows(gradient)], sums
        )
        return None, None, input_gradient.view(gradient.shape), *map(_report, weights, sums)


def _rows(hidden: torch.Tensor) -> torch.Tensor:
    return dense(hidden).flatten(0, 1)


def _has_main_grad(weight: Any) -> bool:
    """Whether Megatron's DistributedDataParallel keeps a sum that a plan can add to."""
    return hasattr(weight, "grad_added_to_main_grad") and weight.main_grad.dtype == torch.float32


def _sum_for(weight: Any) -> Any:
    if _has_main_grad(weight):
        return weight.main_grad
    return torch.zeros_like(weight, dtype=torch.float32)


def _report(weight: Any, total: torch.Tensor | None) -> torch.Tensor | None:
    if total is None:
        return None
    if not _has_main_grad(weight):
        return total.to(weight.dtype)
    # The hook that starts a bucket's reduction insists on a gradient, and then drops it.
    weight.grad_added_to_main_grad = True
    return _placeholder(weight.shape, weight.dtype, weight.device).detach()


@functools.cache
def _placeholder(shape: torch.Size, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.zeros(shape, dtype=dtype, device=device)
