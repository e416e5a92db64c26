"""Keeps a failed call from the weights of every pipeline stage.

The check before PyTorch's optimizers knows only this stage's groups and their replicas. It also
misses a step that Megatron skips for an overflow, which is what a failure looks like in float16.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from megatron.core.optimizer.optimizer import FP32Optimizer, MixedPrecisionOptimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tpo._runtime import step_guard
from tpo._runtime.failures import gradients_of
from tpo.errors import Error, PeerError

#: PyTorch's optimizers inside Megatron's.
_wrapped: weakref.WeakSet[Any] = weakref.WeakSet()


class _NoOptimizer:
    param_groups = ()


def guard_megatrons_optimizers() -> None:
    """Their ranks vote in each step, also those with no layers, so all of them must call this."""
    for kind in (MixedPrecisionOptimizer, FP32Optimizer):
        kind.prepare_grads = _guarded(kind.prepare_grads)


def _guarded(prepare_grads: Callable[[Any], bool]) -> Callable[[Any], bool]:
    @functools.wraps(prepare_grads)
    def prepare(optimizer: Any) -> bool:
        scaler = getattr(optimizer, "grad_scaler", None)
        before = scaler.state_dict() if scaler else None
        is_skipped = prepare_grads(optimizer)
        inner = _NoOptimizer() if is_skipped or optimizer.is_stub_optimizer else optimizer.optimizer
        _wrapped.add(inner)
        try:
            _vote(inner, optimizer.get_grad_stats_parallel_group())
        except Error:
            if scaler:
                scaler.load_state_dict(before)
            raise
        return is_skipped

    return prepare


def _vote(inner: Any, ranks: dist.ProcessGroup | None) -> None:
    failed = torch.tensor(-1, device=torch.cuda.current_device())
    try:
        step_guard.check_step(inner)
    except Error:
        # This rank need not wait, and the rank that it blames may never answer.
        dist.all_reduce(failed.fill_(dist.get_rank()), dist.ReduceOp.MAX, ranks, async_op=True)
        raise
    dist.all_reduce(failed, dist.ReduceOp.MAX, ranks)
    if (rank := int(failed)) >= 0:
        raise PeerError(
            f"the optimizer's step is refused: a call failed on rank {rank} of the job, which "
            "trains the same model; zero the gradients, and run the step again"
        )


@functools.cache
def guard_other_optimizers() -> None:
    """Nothing says that all stages step these together. But a failure reaches a stage as NaN."""
    step_guard.install()  # That check waits for other ranks, so it must come first.
    register_optimizer_step_pre_hook(_refuse_nan)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _refuse_nan(optimizer: torch.optim.Optimizer, *_: object) -> None:
    is_capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    # With `found_inf`, a GradScaler has it skip such a step by itself.
    if optimizer in _wrapped or hasattr(optimizer, "found_inf") or is_capturing:
        return
    if torch.nn.utils.get_total_norm(list(gradients_of(optimizer))).isnan():
        raise PeerError(
            "the optimizer's step is refused: its gradients are NaN, as after a failed call on "
            "another pipeline stage; zero them, and run the step again"
        )
