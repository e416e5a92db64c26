"""The ranks that run a plan together."""

from __future__ import annotations

import functools
import itertools
import math
import signal
import warnings
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from tpo._capi import ffi, library, string_at, struct
from tpo._runtime import collectives
from tpo._runtime.bootstrap import create_group
from tpo._runtime.devices import (
    DEVICES,
    on_release,
    probe_device,
    resolve_device,
    wait_for,
)
from tpo._runtime.failures import note_failure, set_recovering
from tpo._runtime.step_guard import StepGuard
from tpo.compiler import check_deadline
from tpo.errors import ArgumentError, Error, PeerError
from tpo.plan import Plan

Transport = Literal["auto", "peer", "nccl"]
Trial = Literal["auto", "on", "off"]
#: Who calls, and with what: two signed 64-bit numbers that all ranks must give alike.
Tag = tuple[int, int]

_TRANSPORTS: tuple[Transport, ...] = ("auto", "peer", "nccl")
_TRIALS: tuple[Trial, ...] = ("auto", "on", "off")
_NAME_BYTES = 256
#: Warnings of one kind begin alike, and go on with their own figures.
_WARNING_KIND_LENGTH = 14

_serials = itertools.count()
#: By process group, device and, for a mesh, that mesh and its root.
_defaults: dict[tuple[Any, ...], Group] = {}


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
    """The transport that bootstrap chose, and its link test. See tpo_group_info_t."""

    transport: Transport
    ranks_on_device: int
    proof_bytes: int
    proof_microseconds: float
    report: str
    warning: str = ""
    links: str = ""
    has_nccl: bool = False

    @classmethod
    def _of(cls, handle: Any) -> Link:
        info = struct("tpo_group_info_t")
        library.tpo_group_get_info(handle, info)
        return cls(
            _TRANSPORTS[info.transport],
            info.ranks_on_device,
            info.proof_bytes,
            info.proof_microseconds,
            string_at(info.report),
            string_at(info.warning),
            string_at(info.links),
            bool(info.has_nccl),
        )


class _Resident(Protocol):
    """An executable, as the group whose memory it uses sees it."""

    plan: Plan

    def close(self) -> None: ...
    def _move_to(self, group_handle: Any) -> Any: ...


class _Remembered:
    """As `cached_property`, whose lock before Python 3.12 deadlocks ranks that are threads."""

    def __init__(self, find: Callable[[Group], str | None]) -> None:
        self._find, self.__doc__ = find, find.__doc__

    def __get__(self, group: Group | None, _: object = None) -> str | None:
        if group is None:
            return None
        found = group.__dict__[self._find.__name__] = self._find(group)
        return found


class Group:
    """The ranks of a process group, by default the whole job. All make it, and close it, together.

    `ranks` may also be a one-dimensional mesh. `device` defaults to the mesh's, or else to the
    current GPU, or to the CPU if there is none. `deadline_s` is how long a rank waits for another.
    The memory that peers write to is allocated with the first executable, and replaced for one that
    needs more; `shared_bytes` sets the least amount. `trial` is as tpo_trial_t.
    """

    def __init__(
        self,
        ranks: dist.ProcessGroup | DeviceMesh | Ranks | None = None,
        *,
        device: torch.device | str | None = None,
        transport: Transport = "auto",
        deadline_s: float = 600,
        reserved_sms: int = 0,
        shared_bytes: int = 0,
        nccl_communicator: int | None = None,
        trial: Trial = "auto",
    ) -> None:
        if trial not in _TRIALS:
            raise ArgumentError(f"trial is {trial!r}; use 'auto', 'on' or 'off'")
        if transport not in _TRANSPORTS:
            raise ArgumentError(f"transport is {transport!r}; use 'auto', 'peer' or 'nccl'")
        check_deadline(deadline_s)
        self.deadline_s = deadline_s
        self.device = resolve_device(device, ranks)
        probe_device(self.device)
        self._join(ranks)
        #: Tells this process's groups apart.
        self.serial = next(_serials)
        self._options = struct(
            "tpo_group_options_t",
            rank=self.rank,
            size=self.size,
            device=DEVICES.index(self.device.type),
            cuda_ordinal=self.device.index or 0,
            shared_bytes=shared_bytes,
            deadline_ms=math.ceil(deadline_s * 1000),
            transport=_TRANSPORTS.index(transport),
            reserved_sms=reserved_sms,
            nccl_communicator=nccl_communicator or 0,
            trial=_TRIALS.index(trial),
        )
        self._warnings: set[str] = set()
        # The runtime's groups, by growing size. Only a captured executable keeps an earlier one.
        self._handles: list[Any] = []
        # The one that found the links, until the first of those takes over its NCCL communicator.
        self._probes: list[Any] = []
        self._executables: weakref.WeakSet[_Resident] = weakref.WeakSet()
        #: Those of `Executable.of`.
        self._shared: dict[Plan, Any] = {}
        self._kept: list[object] = []
        self._guard: StepGuard = StepGuard(self)
        self.is_closed = False
        self._restart()
        on_release(self, self.device, _destroy, self._handles)
        if self.device.type == "cuda" and self.size > 1:
            on_release(self, self.device, _destroy, self._probes)

    @classmethod
    def of(cls, group: GroupLike) -> Group:
        """A `Group` as it is. Else the shared one of those ranks, which has the default options."""
        if isinstance(group, Group):
            return group
        meshes = (group, group._get_root_mesh()) if isinstance(group, DeviceMesh) else ()
        key = _process_group_of(group), resolve_device(None, group), *meshes
        if key not in _defaults or _defaults[key].is_closed:
            for each, known in list(_defaults.items()):
                if known.is_closed or collectives.is_destroyed(each[0]):
                    del _defaults[each]
            _defaults[key] = cls(group)
        return _defaults[key]

    @_Remembered
    def gpu_name(self) -> str | None:
        """Rank 0's, since all ranks must compile the same plan. They first ask for it together."""
        if self.device.type != "cuda":
            return None
        mine = torch.cuda.get_device_name(self.device).encode()[:_NAME_BYTES]
        return self.all_gather(mine.ljust(_NAME_BYTES))[0].decode(errors="replace").strip()

    @_Remembered
    def links(self) -> str | None:
        """How the GPUs are joined, for `tpo.compile`. The ranks first ask for it together."""
        if self.device.type != "cuda" or self.size == 1:
            return None
        if link := self.link:
            return link.links or None
        # A plan's memory depends on the links, so a group with none finds them.
        self.check()
        self._probes.append(self._create(0))
        return Link._of(self._probes[-1]).links or None

    @property
    def link(self) -> Link | None:
        """The transport in use. None before the first executable."""
        return Link._of(self._handles[-1]) if self._handles else None

    def check(self) -> None:
        """Raises the `GroupError` that broke the group, if any. It does not wait for the GPU."""
        if self._lost_step:
            raise PeerError(self._lost_step)
        for handle in self._handles:
            library.tpo_group_get_status(handle)

    def synchronize(self) -> None:
        """Waits for the current stream, and raises if a call on it has failed."""
        if self.device.type == "cuda":
            _take_interrupts()
            torch.cuda.current_stream(self.device).synchronize()
        self.check()

    def barrier(self, tag: Tag = (0, 0)) -> None:
        """Waits on the host for every rank, within the deadline, and compares their `tag`.

        Before a collective of the caller's own, it names a rank that has died or is out of step.
        It does nothing before the first executable.
        """
        if self._handles:
            self._begin(tag)
            library.tpo_group_barrier(self._handles[-1])

    def add_replicas(self, process_group: dist.ProcessGroup) -> None:
        """Names ranks whose gradients are averaged with this one's, as by data parallelism.

        If a call fails on any of them, the optimizer's next step is refused on all. Each must name
        the same process groups in the same order, but none waits for another here.
        """
        members = collectives.require_membership(process_group)
        if members.size() > 1 and members not in self._guard.replicas:
            self._guard.replicas.append(members)

    def all_gather(self, mine: bytes) -> Sequence[bytes]:
        """Each rank's bytes, in rank order. All pass equally many."""
        if self._handles or self.size == 1:
            self.barrier()  # The host's own all-gather names no rank.
            return self._exchange(mine)
        self.check()
        try:
            exchange = functools.partial(self._exchange, mine)
            return collectives.within_deadline(self.deadline_s, self.device, exchange)
        except (PeerError, KeyboardInterrupt) as error:
            self._lose_step(error)
            raise

    def gather(self, mine: torch.Tensor, shapes: Sequence[Sequence[int]]) -> list[torch.Tensor]:
        """Every rank's tensor, in the given shapes. It goes through the host's own all-gather."""
        sizes = [math.prod(shape) * mine.element_size() for shape in shapes]
        padded = mine.new_zeros(max(*sizes, 1), dtype=torch.uint8)
        padded[: sizes[self.rank]].view(mine.dtype).copy_(mine.detach().reshape(-1))
        if self.process_group is None:
            pieces = self.all_gather(padded.cpu().numpy().tobytes())
            everyone = [torch.frombuffer(bytearray(each), dtype=torch.uint8) for each in pieces]
        else:
            if self._handles:
                self.barrier()
            else:  # Only to keep the deadline.
                self.all_gather(b"\0")
            everyone = collectives.gather_tensors(self.process_group, self.device, padded)
        return [
            each[:size].view(mine.dtype).view(tuple(shape)).to(mine.device)
            for each, size, shape in zip(everyone, sizes, shapes, strict=True)
        ]

    def exchange_rows(self, rows: int) -> list[int]:
        """Each rank's count, as layers take `shards`, for ranks that know only their own."""
        return [
            int.from_bytes(each, "little") for each in self.all_gather(rows.to_bytes(8, "little"))
        ]

    def reset(self, ranks: dist.ProcessGroup | DeviceMesh | Ranks | None = None) -> None:
        """Frees all that the runtime holds, so that a broken group can start again.

        Executables are closed, and modules make new ones. `ranks` replaces the members, such as
        after a restart; this rank must keep its place.
        """
        if ranks is not None:
            self._join(ranks)
        for executable in list(self._executables):
            executable.close()
        self._shared.clear()
        wait_for(self.device)
        _destroy(self._probes)
        with self._guard.lock:
            if _destroy(self._handles) or self._lost_step:
                set_recovering(True)
        self._restart()

    def close(self) -> None:
        """Waits for the GPU and frees the group, with its executables."""
        self.reset()
        self.is_closed = True
        set_recovering(False)
        self._guard.replicas.clear()

    def keep(self, owner: object) -> None:
        """Keeps `owner` alive as long as the group."""
        self._kept.append(owner)

    def __enter__(self) -> Group:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self, _: dict[int, Any]) -> Group:
        return self

    def __reduce__(self) -> str:
        raise ArgumentError("a group cannot be pickled; save a module's state_dict instead")

    def _join(self, ranks: dist.ProcessGroup | DeviceMesh | Ranks | None) -> None:
        process_group, mesh = None, ranks if isinstance(ranks, DeviceMesh) else None
        if not isinstance(ranks, Ranks):
            process_group = _process_group_of(ranks)
            exchange = functools.partial(
                collectives.gather_bytes, process_group, self.device, self.deadline_s
            )
            ranks = Ranks(process_group.rank(), process_group.size(), exchange)
        if hasattr(self, "rank") and (ranks.rank, ranks.size) != (self.rank, self.size):
            raise ArgumentError(
                f"this is rank {self.rank} of {self.size}, not {ranks.rank} of {ranks.size}; "
                "make another group"
            )
        #: None if the ranks were given as `Ranks`.
        self.process_group = process_group
        #: None unless they were given as a mesh.
        self.given_mesh = mesh
        self.rank: int = ranks.rank
        self.size: int = ranks.size
        self._exchange = ranks.all_gather

    def _restart(self) -> None:
        """Ranks that start again may have come differently far."""
        #: Launches, replays and passes since the start or the last `reset`. Equal on all ranks.
        self.launches = 0
        self._executable_serials = itertools.count(1)
        #: Calls without a tag that this rank has refused since its last launch.
        self._refusals = 0
        self._has_replayed = self._guard.has_run_backward = False
        self._tag: Tag | None = None
        #: What broke the group while the runtime had none to keep it in.
        self._lost_step: str | None = None

    def _lose_step(self, cause: BaseException) -> None:
        """The all-gather that this rank has left would be paired with the peers' next one."""
        self._lost_step = str(cause) or f"rank {self.rank} was interrupted in an all-gather"
        note_failure(PeerError(self._lost_step))

    def _begin(self, tag: Tag) -> None:
        """Before a call in which the ranks wait for each other."""
        if self._lost_step:
            raise PeerError(self._lost_step)
        if self.size == 1:
            return
        _take_interrupts()
        if tag != self._tag:
            library.tpo_group_set_tag(self._handles[-1], tag[0] % 2**64, tag[1] % 2**64)
            self._tag = tag

    def _await_launches(self) -> None:
        if self._has_replayed:  # The runtime does not know where a replay ends.
            wait_for(self.device)
            self._has_replayed = False
        for handle in self._handles:
            library.tpo_group_synchronize(handle)

    def _admit(self, executable: _Resident) -> Any:
        if self.is_closed:
            raise ArgumentError("the group is closed; make another")
        needed = executable.plan.shared_bytes
        if not self._handles or needed > self._options.shared_bytes:
            self._grow(max(needed, self._options.shared_bytes))
            self._warn_of_link()
        self._executables.add(executable)
        return self._handles[-1]

    def _grow(self, shared_bytes: int) -> None:
        """Executables move to a new group of the runtime's, which also checks those that cannot."""
        # Bootstrap ends only once every rank is past this, and so done with the earlier memory.
        wait_for(self.device)
        self.check()
        self.barrier()
        latest = self._create(shared_bytes)
        _destroy(self._probes)
        self._options.shared_bytes = shared_bytes
        for earlier in self._handles:
            library.tpo_group_share_launch_checks(earlier, latest)
        self._handles.append(latest)
        self._tag = None
        used = [latest, *(each._move_to(latest) for each in list(self._executables))]
        unused = [handle for handle in self._handles if handle not in used]
        with self._guard.lock:
            self._handles[:] = [handle for handle in self._handles if handle in used]
            _destroy(unused)

    def _warn_of_link(self) -> None:
        link = Link._of(self._handles[-1])
        self._warn_once(link.warning)
        if link.ranks_on_device > 1 and torch.cuda.device_count() > 1:
            warnings.warn(
                f"tpo: {link.ranks_on_device} ranks share {self.device}; give each its own GPU "
                "with torch.cuda.set_device",
                stacklevel=1,
            )

    def _warn_once(self, message: str) -> None:
        """Every plan of a group meets the same machine."""
        if message and (kind := message[:_WARNING_KIND_LENGTH]) not in self._warnings:
            self._warnings.add(kind)
            warnings.warn(f"tpo: {message}", stacklevel=1)

    def _create_executable(self, plan: Plan, group_handle: Any, handle: Any) -> None:
        """The ranks wait for each other in its trial, which uses the group's memory and its own."""
        if self.size > 1 and self.device.type == "cuda" and _TRIALS[self._options.trial] != "off":
            _take_interrupts()
            wait_for(self.device)
            torch.cuda.empty_cache()
        library.tpo_executable_create(plan._handle, group_handle, handle)
        info = struct("tpo_executable_info_t")
        library.tpo_executable_get_info(handle[0], info)
        self._warn_once(string_at(info.warning))

    def _create(self, shared_bytes: int) -> Any:
        options, handle = (
            ffi.new("tpo_group_options_t *", self._options[0]),
            ffi.new("tpo_group_t **"),
        )
        options.shared_bytes = shared_bytes
        options.shares_nccl_with = [ffi.NULL, *self._probes, *self._handles][-1]
        try:
            _take_interrupts()
            create_group(options, self._exchange, handle)
        except BaseException as error:
            if isinstance(error, PeerError | KeyboardInterrupt):
                self._lose_step(error)
            _destroy([handle[0]] if handle[0] else [])
            raise
        return handle[0]


GroupLike = Group | dist.ProcessGroup | DeviceMesh | None


def _take_interrupts() -> None:
    """A handler of the program's own may only want to stop after this step, so it takes two."""
    is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    library.tpo_end_waits_on_sigint(1 if is_default else 2)


def _destroy(handles: list[Any]) -> bool:
    """Returns whether any was broken."""
    was_broken = False
    while handles:
        try:
            library.tpo_group_get_status(handles[-1])
        except Error as error:
            note_failure(error)
            was_broken = True
        library.tpo_group_destroy(handles.pop())
    return was_broken


def _process_group_of(ranks: dist.ProcessGroup | DeviceMesh | None) -> dist.ProcessGroup:
    if not isinstance(ranks, DeviceMesh):
        return collectives.require_membership(ranks)
    if ranks.ndim != 1:
        raise ArgumentError(
            f'the mesh has {ranks.ndim} dimensions; pass the tensor-parallel one, as mesh["tp"]'
        )
    if ranks.get_coordinate() is None:
        raise ArgumentError(f"rank {ranks.get_rank()} is not in the mesh {ranks.mesh.tolist()}")
    return ranks.get_group()
