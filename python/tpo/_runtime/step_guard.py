"""Keeps a failed call's gradients from the weights, with a hook before every optimizer's step.

It cannot tell which optimizers depend on a group: Megatron's hold copies of the weights, and a head
of the user's own gets its gradient from tpo's outputs. So it holds for all of the process's.
"""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch._compile import _disable_dynamo
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from tpo._runtime import collectives
from tpo._runtime.failures import (
    find_stale_gradients,
    note_failure,
    set_recovering,
)
from tpo.errors import Error, PeerError

#: The caller in the tag of a step's barrier.
_STEP = -1
#: The runtime reports a stall at most this long after the deadline.
_REPORT_S = 5


class Guarded(Protocol):
    """What the guard needs of a `Group`."""

    serial: int
    size: int
    device: torch.device
    deadline_s: float
    _guard: StepGuard

    def check(self) -> None: ...
    def barrier(self, tag: tuple[int, int]) -> None: ...
    def _await_launches(self) -> None: ...


#: In the order of their making, which is the same on all ranks.
_groups: weakref.WeakValueDictionary[int, Guarded] = weakref.WeakValueDictionary()


def _with_remedy(error: Error) -> Error:
    note_failure(error)
    return type(error)(f"{error}; reset or close the group on every rank")


class StepGuard:
    """What the next step must find out about one group."""

    def __init__(self, group: Guarded) -> None:
        self.replicas: list[dist.ProcessGroup] = []
        #: The threads that have launched since the last step. Ranks may be threads, so only these
        #: speak for this rank.
        self.threads: set[int] = set()
        self.has_run_backward = False
        #: Keeps the runtime's groups from being freed under another thread's step.
        self.lock = threading.RLock()
        install()
        _groups[group.serial] = group

    def await_verdict(self, group: Guarded) -> Error | None:
        """What broke the group, once its calls have ended."""
        try:
            with self.lock:
                if self.threads and (group.size > 1 or self.replicas):
                    group._await_launches()
                group.check()
        except Error as error:
            return _with_remedy(error)
        return None

    def ask_peers(self, group: Guarded, objection: Error | None) -> Error | None:
        """A rank can finish a call that its peer then fails, and must not step alone."""
        if self.has_run_backward and threading.get_ident() in self.threads:
            self.has_run_backward = False
            try:
                group.barrier((_STEP, objection is not None))
            except Error as error:
                return objection or _with_remedy(error)
        return objection

    def ask_replicas(self, group: Guarded, objection: Error | None) -> Error | None:
        """Whether any of them objects. They ask together, once after each round of calls."""
        if threading.get_ident() not in self.threads:
            return objection
        self.threads.clear()
        # A replica may be late, and then take as long again to learn that it has failed.
        device, deadline_s = group.device, 2 * group.deadline_s + _REPORT_S
        self.replicas = [each for each in self.replicas if not collectives.is_destroyed(each)]
        for members in self.replicas:
            vote = bytes([objection is not None])
            ask = functools.partial(collectives.gather_bytes, members, device, deadline_s, vote)
            try:
                votes = collectives.within_deadline(deadline_s, device, ask)
                if objection is None and b"\1" in votes:
                    rank = dist.get_global_rank(members, votes.index(b"\1"))
                    raise PeerError(
                        f"a call failed on rank {rank} of the job, whose gradients are averaged "
                        "into this rank's; zero the gradients, and run the step again"
                    )
            except PeerError as error:
                note_failure(error)
                set_recovering(True)
                objection = objection or error
        return objection


@functools.cache
def install() -> None:
    register_optimizer_step_pre_hook(_before_step)
    os.register_at_fork(after_in_child=_groups.clear)  # A child must not speak for its parent.


@_disable_dynamo
def _before_step(
    optimizer: Optimizer, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """A closure makes the step's gradients, so the check follows it."""
    if callable(closure := keywords.get("closure")):
        return arguments, {**keywords, "closure": _checked(optimizer, closure)}
    if len(arguments) > 1 and callable(arguments[1]):
        return (optimizer, _checked(optimizer, arguments[1]), *arguments[2:]), keywords
    check_step(optimizer)
    return None


def _checked(optimizer: Optimizer, closure: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(closure)
    def run(*arguments: Any, **keywords: Any) -> Any:
        loss = closure(*arguments, **keywords)
        check_step(optimizer)
        return loss

    return run


@_disable_dynamo
def check_step(optimizer: Optimizer) -> None:
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return
    groups = [group for each in _groups.valuerefs() if (group := each()) is not None]
    verdicts = [group._guard.await_verdict(group) for group in groups]
    objection = next(filter(None, verdicts), None) or find_stale_gradients(optimizer)
    for group in groups:
        objection = group._guard.ask_peers(group, objection)
    for group in groups:
        objection = group._guard.ask_replicas(group, objection)
    if objection:
        # GradScaler takes these back only after a step, and would apply the scale twice.
        if vars(optimizer).pop("found_inf", None) is not None:
            vars(optimizer).pop("grad_scale", None)
        raise type(objection)(f"the optimizer's step is refused: {objection}")
