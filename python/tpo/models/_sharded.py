"""What every sharded model has in place of PyTorch's and transformers' own methods."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

from tpo._patches import integrations
from tpo._sharding.agreement import all_or_none
from tpo._sharding.mesh import is_first_holder
from tpo.errors import ArgumentError, GroupError
from tpo.models._calls import Call, Settings
from tpo.module import CallReport, ShardedModule
from tpo.plan import Plan
from tpo.state import gather_all


class ShardedModel(ShardedModule):
    """What `tpo.shard` mixes into a model's class. Every rank passes the same batch."""

    compute_dtype: torch.dtype | None
    _settings: Settings

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        is_main_process: bool = True,
        state_dict: Mapping[str, Any] | None = None,
        *arguments: Any,
        **keywords: Any,
    ) -> None:
        """Writes the unsharded model. All ranks call this together, unless the state is whole."""
        if keywords.get("distributed_checkpoint"):
            raise ArgumentError("for a distributed checkpoint, use torch.distributed.checkpoint")
        state = self.state_dict(keep_vars=True) if state_dict is None else state_dict
        groups = []
        if any(isinstance(each, DTensor) for each in state.values()):
            groups = [self.group]
            is_main_process = is_main_process and is_first_holder(self.group)
            self.group.synchronize()
            try:
                state = gather_all(state, is_main_process)
            except GroupError as error:
                raise type(error)(f"{error}. Call save_pretrained on all ranks") from None
        with all_or_none(groups):
            if is_main_process:
                super().save_pretrained(save_directory, True, state, *arguments, **keywords)  # type: ignore[misc]

    def should_save_on_this_rank(self, is_main_process: bool) -> bool:
        """transformers writes only on the job's first rank, which a group need not hold."""
        return is_main_process

    @property
    def has_own_forward(self) -> bool:
        """Whether code of the model's runs around the plans."""
        return True

    def current_plans(self) -> list[Plan]:
        calls = self._current_calls()
        dtype = self._choose_dtype([calls[0][0].largest_parameter()])
        return list(dict.fromkeys(call.current_plan(has_loss, dtype) for call, has_loss in calls))

    def custom_calls(self) -> list[CallReport]:
        return [each for call, _ in self._current_calls() for each in call.custom_calls()]

    def __getattr__(self, name: str) -> Any:
        integrations.install()
        # On GPUs accelerate would refuse DTensors next, with advice that does not apply.
        if name == "_is_accelerate_prepared" and self.group.device.type == "cuda":  # noqa: SIM102
            if dist.is_initialized() and dist.get_world_size() > 1:
                raise ArgumentError(
                    "accelerate takes every rank for a copy of the whole model; use tpo.Trainer, "
                    'or DistributedDataParallel(model, device_mesh=mesh["dp"])'
                )
        return super().__getattr__(name)

    def _current_calls(self) -> list[tuple[Call, bool]]:
        """Those of the latest forward pass, each with whether it gave the loss."""
        raise NotImplementedError

    def _choose_dtype(self, parameters: Sequence[torch.Tensor]) -> torch.dtype:
        return self.compute_dtype or super()._choose_dtype(parameters)


def find_sharded(model: object) -> ShardedModel | None:
    """`model` if it is sharded, or else the sharded model inside wrappers such as PEFT's."""
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    return next((each for each in modules if isinstance(each, ShardedModel)), None)
