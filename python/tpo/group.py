"""The ranks that run a plan together."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Callable, Sequence
from ctypes import c_void_p
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import torch
import torch.distributed as dist

from tpo import _capi
from tpo.errors import ArgumentError

if TYPE_CHECKING:
    from tpo.executable import Executable

Transport = Literal["auto", "peer", "nccl"]
_TRANSPORTS: tuple[Transport, ...] = ("auto", "peer", "nccl")
_DEVICES = ("cpu", "cuda")
_LONGEST_DEADLINE_S = 1e9


@dataclass(frozen=True)
class Ranks:
    """A group's members, where torch.distributed does not know them: threads, or MPI's ranks.

    `all_gather` gives every rank each rank's bytes, in rank order. All pass equally many.
    """

    rank: int
    size: int
    all_gather: Callable[[bytes], Sequence[bytes]]


@dataclass(frozen=True)
class Link:
    """What start-up chose and proved. See tpo_group_info_t."""

    transport: Transport
    ranks_on_device: int
    proof_bytes: int
    proof_microseconds: float
    report: str


class Group:
    """The ranks of a process group, by default the whole job. All make it, and close it, together.

    `device` defaults to the current GPU, or to the CPU if there is none. `deadline_s` is how long
    a rank waits for another. The memory that peers write to is allocated with the first
    executable, and again for one that needs more; `shared_bytes` sets the least amount.
    """

    def __init__(
        self,
        ranks: dist.ProcessGroup | Ranks | None = None,
        *,
        device: torch.device | str | None = None,
        transport: Transport = "auto",
        deadline_s: float = 600,
        reserved_sms: int = 0,
        shared_bytes: int = 0,
        nccl_communicator: int | None = None,
    ) -> None:
        if transport not in _TRANSPORTS:
            raise ArgumentError(f"transport is {transport!r}; use 'auto', 'peer' or 'nccl'")
        if not 0 < deadline_s <= _LONGEST_DEADLINE_S:
            raise ArgumentError(f"deadline_s is {deadline_s}; give seconds, above 0 and up to 1e9")
        self.device = _resolve(device)
        _capi.library().tpo_device_probe(_DEVICES.index(self.device.type))
        #: None if the ranks were given as `Ranks`.
        self.process_group: dist.ProcessGroup | None = None
        if not isinstance(ranks, Ranks):
            self.process_group = _require_membership(ranks)
            ranks = _ranks_of(self.process_group, self.device)
        self.rank, self.size, self.all_gather = ranks.rank, ranks.size, ranks.all_gather
        self._options = _capi.GroupOptions(
            rank=self.rank,
            size=self.size,
            device=_DEVICES.index(self.device.type),
            cuda_ordinal=self.device.index or 0,
            shared_bytes=shared_bytes,
            deadline_ms=math.ceil(deadline_s * 1000),
            transport=_TRANSPORTS.index(transport),
            reserved_sms=reserved_sms,
            nccl_communicator=nccl_communicator,
        )
        # The runtime's groups, by growing size. Each executable stays with the one it was made on.
        self._handles: list[c_void_p] = []
        self._executables: weakref.WeakSet[Executable] = weakref.WeakSet()
        self._destroy = weakref.finalize(self, _destroy, self._handles, self.device)
        self._destroy.atexit = False

    @property
    def link(self) -> Link | None:
        """The transport in use. None before the first executable."""
        if not self._handles:
            return None
        info = _capi.GroupInfo()
        _capi.library().tpo_group_get_info(self._handles[-1], info)
        return Link(
            _TRANSPORTS[info.transport],
            info.ranks_on_device,
            info.proof_bytes,
            info.proof_microseconds,
            info.report.decode(errors="replace"),
        )

    def check(self) -> None:
        """Raises the `GroupError` that broke the group, if any. It does not wait for the GPU."""
        for handle in self._handles:
            _capi.library().tpo_group_get_status(handle)

    def synchronize(self) -> None:
        """Waits for the current stream, and raises if a call on it has failed."""
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()
        self.check()

    def close(self) -> None:
        """Waits for the GPU and frees the group, with its executables."""
        for executable in list(self._executables):
            executable.close()
        self._destroy()

    def __enter__(self) -> Group:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self, _: dict[int, Any]) -> Group:
        return self

    def _admit(self, executable: Executable) -> c_void_p:
        if not self._destroy.alive:
            raise ArgumentError("the group is closed; make another")
        needed = executable.plan.shared_bytes
        if not self._handles or needed > self._options.shared_bytes:
            self._handles.append(self._create(max(needed, self._options.shared_bytes)))
        self._executables.add(executable)
        return self._handles[-1]

    def _create(self, shared_bytes: int) -> c_void_p:
        failures: list[BaseException] = []

        def all_gather(_context: int, mine: int, everyone: int, count: int) -> int:
            try:
                pieces = self.all_gather(ctypes.string_at(mine, count))
                if [len(piece) for piece in pieces] != [count] * self.size:
                    raise ArgumentError(f"all_gather must return {self.size} x {count} bytes")
                ctypes.memmove(everyone, b"".join(pieces), count * self.size)
            except BaseException as failure:  # It cannot pass through the library.
                failures.append(failure)
            return len(failures)

        options, handle = _capi.GroupOptions.from_buffer_copy(self._options), c_void_p()
        options.shared_bytes, options.all_gather = shared_bytes, _capi.AllGather(all_gather)
        try:
            _capi.library().tpo_group_create(options, handle)
        except Exception:
            if failures:
                raise failures[0] from None
            raise
        self._options.shared_bytes = shared_bytes
        return handle


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _destroy(handles: list[c_void_p], device: torch.device) -> None:
    if handles:
        wait_for(device)
    while handles:
        _capi.library().tpo_group_destroy(handles.pop())


def _resolve(name: torch.device | str | None) -> torch.device:
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type not in _DEVICES:
        raise ArgumentError(f"tpo cannot run on {device}; use 'cuda' or 'cpu'")
    if device.type == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise ArgumentError(f"PyTorch sees no GPU, so tpo cannot run on {device}; use 'cpu'")
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


def _require_membership(process_group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    if process_group is None:
        process_group = dist.group.WORLD
    if not dist.is_initialized():
        raise ArgumentError("there is no process group; call torch.distributed.init_process_group")
    if not isinstance(process_group, dist.ProcessGroup):
        raise ArgumentError(f"{process_group!r} is not a process group that this rank belongs to")
    return process_group


def _ranks_of(process_group: dist.ProcessGroup, device: torch.device) -> Ranks:
    size = dist.get_world_size(process_group)
    carrier = "cpu" if "cpu:" in dist.get_backend_config(process_group) else device

    def all_gather(mine: bytes) -> list[bytes]:
        local = torch.tensor(list(mine), dtype=torch.uint8, device=carrier)
        everyone = [torch.empty_like(local) for _ in range(size)]
        dist.all_gather(everyone, local, process_group)
        return [bytes(each.tolist()) for each in everyone]

    return Ranks(dist.get_rank(process_group), size, all_gather)
