"""The process's latest failure, and whether an optimizer's gradients are from before it."""

from __future__ import annotations

import weakref
from collections.abc import Iterator

import torch
from torch.optim.optimizer import Optimizer

from tpo.errors import Error


class _LatestFailure:
    """It outlives its group, as gradients do."""

    def __init__(self) -> None:
        self.error: Error | None = None
        #: Those that have had sound gradients since.
        self.cleared: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        #: Whether a group has been reset or a replica has failed, and no call has succeeded since.
        self.is_recovering = False


_latest = _LatestFailure()


def note_failure(error: Error) -> None:
    _latest.error = type(error)(*error.args)  # Its traceback would keep the caller's tensors.
    _latest.cleared.clear()


def set_recovering(is_recovering: bool) -> None:
    _latest.is_recovering = is_recovering


def find_stale_gradients(optimizer: Optimizer) -> Error | None:
    """A failed call leaves NaN, or if it raised, a part of a step. Only NaN shows in later sums."""
    if (error := _latest.error) is None or optimizer in _latest.cleared:
        return None
    if _latest.is_recovering:
        is_stale = any(each.any() for each in gradients_of(optimizer))
    elif getattr(optimizer, "found_inf", False):  # It will skip this step by itself.
        return None
    else:
        is_stale = not all(each.isfinite().all() for each in gradients_of(optimizer))
        if not is_stale:
            _latest.cleared.add(optimizer)
    if not is_stale:
        return None
    return type(error)(
        f"its gradients are from before a failure ({error}); zero them, and run the step again"
    )


def gradients_of(optimizer: Optimizer) -> Iterator[torch.Tensor]:
    for options in optimizer.param_groups:
        for parameter in options["params"]:
            # The first is where Megatron puts one that has another type than its parameter.
            for gradient in (getattr(parameter, "decoupled_grad", None), parameter.grad):
                if gradient is not None:
                    local = getattr(gradient, "_local_tensor", gradient)
                    yield local._values() if local.is_sparse else local
