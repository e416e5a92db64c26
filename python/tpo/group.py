"""The ranks that run a plan together."""

from __future__ import annotations

import atexit
import ctypes
import functools
import itertools
import math
import os
import warnings
import weakref
from collections.abc import Callable, Sequence
from ctypes import c_void_p
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import torch
import torch.distributed as dist

from tpo import _capi
from tpo.errors import ArgumentError, PeerError, UnsupportedError

if TYPE_CHECKING:
    from tpo.executable import Executable
    from tpo.plan import Plan

Transport = Literal["auto", "peer", "nccl"]
_TRANSPORTS: tuple[Transport, ...] = ("auto", "peer", "nccl")
_DEVICES = ("cpu", "cuda")
_LONGEST_DEADLINE_S = 1e9
_NAME_BYTES = 256

_serials = itertools.count()
_defaults: dict[tuple[dist.ProcessGroup, torch.device], Group] = {}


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
    executable, and replaced for one that needs more; `shared_bytes` sets the least amount.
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
        _probe(self.device)
        self._join(ranks)
        #: Tells this process's groups apart.
        self.serial = next(_serials)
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
        # The runtime's groups, by growing size. Only a captured executable keeps an earlier one.
        self._handles: list[c_void_p] = []
        self._executables: weakref.WeakSet[Executable] = weakref.WeakSet()
        self._shared: dict[Plan, Executable] = {}
        self._kept: list[object] = []
        self._is_closed = False
        on_release(self, self.device, _destroy, self._handles)

    @classmethod
    def of(cls, group: GroupLike) -> Group:
        """A `Group` as it is, or a process group's shared one, which has the default options."""
        if isinstance(group, Group):
            return group
        key = _require_membership(group), _resolve(None)
        if key not in _defaults or _defaults[key]._is_closed:
            for stale in [each for each in _defaults if _is_destroyed(each[0])]:
                del _defaults[stale]
            _defaults[key] = cls(key[0], device=key[1])
        return _defaults[key]

    @functools.cached_property
    def gpu_name(self) -> str | None:
        """Rank 0's, since all ranks must compile the same plan. They first ask for it together."""
        if self.device.type != "cuda":
            return None
        mine = torch.cuda.get_device_name(self.device).encode()[:_NAME_BYTES]
        return self.all_gather(mine.ljust(_NAME_BYTES))[0].decode(errors="replace").strip()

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

    def all_gather(self, mine: bytes) -> Sequence[bytes]:
        """Each rank's bytes, in rank order. All pass equally many."""
        self._meet()
        return self._exchange(mine)

    def gather(self, mine: torch.Tensor, shapes: Sequence[Sequence[int]]) -> list[torch.Tensor]:
        """Every rank's tensor, in the given shapes. It goes through the host's own all-gather."""
        sizes = [math.prod(shape) * mine.element_size() for shape in shapes]
        padded = mine.new_zeros(max(*sizes, 1), dtype=torch.uint8)
        padded[: sizes[self.rank]].view(mine.dtype).copy_(mine.detach().reshape(-1))
        self._meet()
        if self.process_group is None:
            pieces = self._exchange(padded.cpu().numpy().tobytes())
            everyone = [torch.frombuffer(bytearray(each), dtype=torch.uint8) for each in pieces]
        else:
            everyone = _all_gather(padded, self.process_group, self.device)
        return [
            each[:size].view(mine.dtype).view(tuple(shape)).to(mine.device)
            for each, size, shape in zip(everyone, sizes, shapes, strict=True)
        ]

    def exchange_rows(self, rows: int) -> list[int]:
        """Each rank's count, as layers take `shards`, for ranks that know only their own."""
        return [
            int.from_bytes(each, "little") for each in self.all_gather(rows.to_bytes(8, "little"))
        ]

    def reset(self, ranks: dist.ProcessGroup | Ranks | None = None) -> None:
        """Frees all that the runtime holds, so that a broken group can start again.

        Executables are closed, and modules make new ones. `ranks` replaces the members, such as
        after a restart; this rank must keep its place.
        """
        if ranks is not None:
            self._join(ranks)
        for executable in list(self._executables):
            executable.close()
        _wait_for(self.device)
        _destroy(self._handles)

    def close(self) -> None:
        """Waits for the GPU and frees the group, with its executables."""
        self.reset()
        self._is_closed = True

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

    def _join(self, ranks: dist.ProcessGroup | Ranks | None) -> None:
        process_group = None
        if not isinstance(ranks, Ranks):
            process_group = _require_membership(ranks)
            ranks = _ranks_of(process_group, self.device)
        if hasattr(self, "rank") and (ranks.rank, ranks.size) != (self.rank, self.size):
            raise ArgumentError(
                f"this is rank {self.rank} of {self.size}, not {ranks.rank} of {ranks.size}; "
                "make another group"
            )
        #: None if the ranks were given as `Ranks`.
        self.process_group = process_group
        self.rank: int = ranks.rank
        self.size: int = ranks.size
        self._exchange = ranks.all_gather

    def _meet(self) -> None:
        """The host's own all-gather knows no deadline of ours, and names no rank."""
        if self._handles:
            _capi.library().tpo_group_barrier(self._handles[-1])

    def _admit(self, executable: Executable) -> c_void_p:
        if self._is_closed:
            raise ArgumentError("the group is closed; make another")
        needed = executable.plan.shared_bytes
        if not self._handles or needed > self._options.shared_bytes:
            self._grow(max(needed, self._options.shared_bytes))
            self._warn_of_sharing()
        self._executables.add(executable)
        return self._handles[-1]

    def _grow(self, shared_bytes: int) -> None:
        """Launches are compared within one of the runtime's groups, so all move to the new one."""
        # Start-up ends only once every rank is past this, and so done with the earlier memory.
        _wait_for(self.device)
        self._meet()
        self._handles.append(latest := self._create(shared_bytes))
        used = [latest, *(each._move_to(latest) for each in list(self._executables))]
        unused = [handle for handle in self._handles if handle not in used]
        self._handles[:] = [handle for handle in self._handles if handle in used]
        _destroy(unused)

    def _warn_of_sharing(self) -> None:
        if (link := self.link) and link.ranks_on_device > 1 and torch.cuda.device_count() > 1:
            warnings.warn(
                f"tpo: {link.ranks_on_device} ranks share {self.device}; give each its own GPU "
                "with torch.cuda.set_device",
                stacklevel=1,
            )

    def _create(self, shared_bytes: int) -> c_void_p:
        failures: list[BaseException] = []

        def all_gather(_context: int, mine: int, everyone: int, count: int) -> int:
            try:
                pieces = self._exchange(ctypes.string_at(mine, count))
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


GroupLike = Group | dist.ProcessGroup | None


def on_release(
    owner: object, device: torch.device, destroy: Callable[[Any], None], handle: object
) -> Callable[[], object]:
    """Calls `destroy` once the GPU is idle, when the result is called or `owner` is collected."""
    process = os.getpid()

    def release() -> None:
        if os.getpid() == process:  # A forked data loader must not end its parent's group.
            _wait_for(device)
            destroy(handle)

    finalizer = weakref.finalize(owner, release)
    # At exit, CUDA graphs may still hold the handle. Peers only need this rank's work finished.
    finalizer.atexit = False
    _finish_at_exit(device)
    return finalizer


@functools.cache
def _finish_at_exit(device: torch.device) -> None:
    process = os.getpid()
    atexit.register(lambda: _wait_for(device) if os.getpid() == process else None)


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _destroy(handles: list[c_void_p]) -> None:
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


def _probe(device: torch.device) -> None:
    library = _capi.library()
    if device.type == "cuda":
        try:
            with torch.cuda.device(device):
                library.tpo_device_probe(_DEVICES.index("cuda"))
        except UnsupportedError as error:
            build = f"PyTorch {torch.__version__} is built for CUDA {torch.version.cuda}"
            raise UnsupportedError(f"{error} ({build}, and tpo uses its libraries)") from None


def _require_membership(process_group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    if process_group is None:
        process_group = dist.group.WORLD
    if not dist.is_initialized():
        raise ArgumentError("there is no process group; call torch.distributed.init_process_group")
    if not isinstance(process_group, dist.ProcessGroup):
        raise ArgumentError(f"{process_group!r} is not a process group that this rank belongs to")
    return process_group


def _is_destroyed(process_group: dist.ProcessGroup) -> bool:
    try:
        dist.get_backend(process_group)
    except ValueError:
        return True
    return False


def _all_gather(
    mine: torch.Tensor, process_group: dist.ProcessGroup, device: torch.device
) -> list[torch.Tensor]:
    backends = dist.get_backend_config(process_group)
    if f"{mine.device.type}:" not in backends:
        mine = mine.to("cpu" if "cpu:" in backends else device)
    everyone = [torch.empty_like(mine) for _ in range(dist.get_world_size(process_group))]
    try:
        dist.all_gather(everyone, mine, process_group)
    except RuntimeError as error:
        raise PeerError(f"the process group's all-gather failed: {error}") from error
    return everyone


def _ranks_of(process_group: dist.ProcessGroup, device: torch.device) -> Ranks:
    def all_gather(mine: bytes) -> list[bytes]:
        local = torch.tensor(list(mine), dtype=torch.uint8, device="cpu")
        return [bytes(each.tolist()) for each in _all_gather(local, process_group, device)]

    return Ranks(dist.get_rank(process_group), dist.get_world_size(process_group), all_gather)
