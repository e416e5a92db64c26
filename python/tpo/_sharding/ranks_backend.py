"""A process group over `tpo.Ranks`, whose members torch.distributed does not know."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from tpo.group import Group

_REDUCTIONS: dict[Any, Callable[..., torch.Tensor]] = {
    dist.ReduceOp.SUM: torch.sum,
    dist.ReduceOp.AVG: torch.mean,
    dist.ReduceOp.MAX: torch.amax,
    dist.ReduceOp.MIN: torch.amin,
}


class RanksAsProcessGroup(dist.ProcessGroup):
    """What DTensor needs for norms and whole tensors, where the members are `tpo.Ranks`."""

    def __init__(self, group: Group, name: str) -> None:
        super().__init__(group.rank, group.size)  # type: ignore[call-arg]
        self._group, self._name = weakref.proxy(group), name

    @property
    def group_name(self) -> Any:
        return self._name

    def allreduce(self, tensors: Sequence[torch.Tensor], options: Any) -> Any:  # type: ignore[override]
        for tensor in tensors:
            tensor.copy_(_REDUCTIONS[options.reduceOp.op](self._stack(tensor), dim=0))
        return _finished(tensors)

    def allgather_into_tensor_coalesced(  # type: ignore[override]
        self, outputs: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor], _options: Any
    ) -> Any:
        for output, mine in zip(outputs, inputs, strict=True):
            output.copy_(self._stack(mine).view_as(output))
        return _finished(outputs)

    #: Its name from PyTorch 2.13 on.
    all_gather_single_coalesced: Any = allgather_into_tensor_coalesced

    def _stack(self, mine: torch.Tensor) -> torch.Tensor:
        return torch.stack(self._group.gather(mine, [mine.shape] * self._group.size))


def _finished(result: object) -> Any:
    future: torch.futures.Future[object] = torch.futures.Future()
    future.set_result(result)
    return torch._C._distributed_c10d._create_work_from_future(future)  # type: ignore[attr-defined]
