"""The base of modules whose parameters are DTensors on a group's mesh."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.distributed.tensor import DTensor

from tpo._patches import ddp, dtensor, fsdp, mixed_groups, optimizers, updates, views
from tpo._runtime.memory import without_offset
from tpo._sharding.agreement import Identity, all_or_none
from tpo._sharding.slices import as_slice, is_fully_sharded, local_of
from tpo.group import Group
from tpo.plan import Plan


@dataclass(frozen=True)
class CallReport:
    """Code of a model's that no kernel of tpo's runs, and that stays PyTorch's inside the plan."""

    module: str
    #: As `file:line`.
    location: str
    operators: tuple[str, ...]
    #: If so, it runs once for each sequence, and no transfer hides under it.
    mixes_tokens: bool
    #: Whether it can run on a rank's own heads. If not, the linears around it stay whole.
    splits_by_heads: bool
    #: Over all ranks, in the forward pass of a short sequence, counted from its operators.
    flops_per_token: int
    bytes_per_token: int


class ShardedModule(nn.Module):
    """The base of tpo's layers and models.

    Parameters that a plan multiplies as one matrix lie next to each other, so that no call has to
    copy them. They are ordinary parameters all the same, and any may be replaced or frozen.
    """

    group: Group

    def _join(self, group: Group) -> None:
        """In place of a constructor, since a sharded model is not constructed but copied."""
        for tool in (ddp, dtensor, fsdp, mixed_groups, optimizers, updates, views):
            tool.install()
        self.group, self._identity = group, Identity.agree(group)
        self._stacks: list[list[str]] = []

    def current_plans(self) -> list[Plan]:
        """Those of the latest call, or before one, those that a call would now run."""
        raise NotImplementedError

    def custom_calls(self) -> list[CallReport]:
        """Those of `current_plans`, once for each time that a forward pass makes them."""
        return []

    def _choose_dtype(self, parameters: Sequence[torch.Tensor]) -> torch.dtype:
        if torch.is_autocast_enabled(self.group.device.type):
            return torch.get_autocast_dtype(self.group.device.type)
        return parameters[0].dtype

    def _stack_as(self, stacks: list[list[str]]) -> None:
        self._stacks = [names for names in stacks if len(names) > 1]
        self._restack()

    def _restack(self) -> None:
        named = dict(self.named_parameters())
        for names in self._stacks:
            stack = [local_of(named[name]) for name in names if name in named]
            kinds = {(each.dtype, each.device, each.shape[1:]) for each in stack}
            if len(stack) > 1 and len(kinds) == 1 and not is_fully_sharded(named[names[0]]):
                pieces = torch.cat([each.data for each in stack]).split([len(p) for p in stack])
                for local, piece in zip(stack, pieces, strict=True):
                    local.data = without_offset(piece)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        before = [local_of(each).data_ptr() for each in self.parameters()]
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        for each in self.parameters():  # PyTorch swaps a DTensor's insides, and loses its hooks.
            if each._backward_hooks:
                each._backward_hooks = each._backward_hooks
            if each._post_accumulate_grad_hooks:
                each._post_accumulate_grad_hooks = each._post_accumulate_grad_hooks
        if before != [local_of(each).data_ptr() for each in self.parameters()]:
            self._restack()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._restack()

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Takes whole tensors and this rank's own slices. `state` is PyTorch's copy."""
        with all_or_none([self.group]):
            for name, own in self.named_parameters(prefix[:-1], remove_duplicate=False):
                if isinstance(state.get(name), torch.Tensor) and isinstance(own, DTensor):
                    state[name] = as_slice(name, state[name], own)
        super()._load_from_state_dict(state, prefix, *rest)


def sharded_modules(model: nn.Module) -> Iterator[tuple[str, ShardedModule]]:
    """With each one's name. A module that is used twice comes twice."""
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, ShardedModule):
            yield name, module
