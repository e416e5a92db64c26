"""What a group sends through torch.distributed, whose waits know no deadline of ours."""

import datetime
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import AllgatherOptions

from tpo.errors import ArgumentError, PeerError

Result = TypeVar("Result")

#: gloo gives up this long after the deadline, and so frees its thread, before we give up on that.
_GRACE_S = 1.0


def require_membership(process_group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    if process_group is None:
        process_group = dist.group.WORLD
    if not dist.is_initialized():
        raise ArgumentError("there is no process group; call torch.distributed.init_process_group")
    if not isinstance(process_group, dist.ProcessGroup):
        raise ArgumentError(f"{process_group!r} is not a process group that this rank belongs to")
    return process_group


def is_destroyed(process_group: dist.ProcessGroup) -> bool:
    try:
        dist.get_backend(process_group)
    except ValueError:
        return True
    return False


def gather_tensors(
    members: dist.ProcessGroup,
    device: torch.device,
    mine: torch.Tensor,
    deadline_s: float | None = None,
) -> list[torch.Tensor]:
    """`device` is where `mine` goes if the backend takes neither its device nor the CPU."""
    backends = dist.get_backend_config(members)
    if f"{mine.device.type}:" not in backends:
        mine = mine.to("cpu" if "cpu:" in backends else device)
    everyone = [torch.empty_like(mine) for _ in range(members.size())]
    options, start = AllgatherOptions(), time.monotonic()
    if deadline_s is not None and mine.is_cpu:  # NCCL would end the process.
        options.timeout = datetime.timedelta(seconds=deadline_s + _GRACE_S)
    try:
        members.allgather([everyone], [mine], options).wait()
    except RuntimeError as error:
        if deadline_s is not None and time.monotonic() - start > deadline_s:
            raise _lateness(deadline_s) from error
        raise PeerError(f"the process group's all-gather failed: {error}") from error
    return everyone


def gather_bytes(
    members: dist.ProcessGroup, device: torch.device, deadline_s: float, mine: bytes
) -> list[bytes]:
    local = torch.tensor(list(mine), dtype=torch.uint8, device="cpu")
    everyone = torch.stack(gather_tensors(members, device, local, deadline_s))
    return [bytes(each) for each in everyone.tolist()]


def within_deadline(deadline_s: float, device: torch.device, call: Callable[[], Result]) -> Result:
    """Runs `call` on a thread of its own, which is left behind at the deadline or by Ctrl-C."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            if device.type == "cuda":
                torch.cuda.set_device(device)
            outcome.set_result(call())
        except BaseException as failure:
            outcome.set_exception(failure)

    thread = threading.Thread(target=run, name="tpo-all-gather", daemon=True)
    thread.start()
    thread.join(deadline_s + 2 * _GRACE_S)
    if not outcome.done():
        raise _lateness(deadline_s)
    return outcome.result()


def _lateness(deadline_s: float) -> PeerError:
    return PeerError(
        f"this rank waited {deadline_s:g} s for the others in an all-gather; every rank must make "
        "the same calls in the same order"
    )
