"""The methods of `Trainer` that must know of the tensor-parallel group."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
import transformers
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME

from tpo._patches.optimizers import slice_state
from tpo._sharding.agreement import all_or_none
from tpo.errors import ArgumentError
from tpo.models import ShardedModel
from tpo.models._adapters import is_peft_model
from tpo.state import gather_all, load_checkpoint
from tpo.trainer._accelerator import GroupAccelerator

if TYPE_CHECKING:
    _Base: Any
else:
    _Base = object


class TrainerMixin(_Base):  # type: ignore[misc]
    """Put it before a subclass of `transformers.Trainer`.

    The ranks beyond the model's group are data-parallel, through DDP unless FSDP has sharded the
    model. Checkpoints are those of the unsharded model, so any layout can resume from them.
    """

    _whole_state: dict[str, Any] | None = None

    def create_accelerator_and_postprocess(self) -> None:
        _check_job(self.model, self.args)
        self.args._n_gpu = min(self.args.n_gpu, 1)  # Lest one process use DataParallel.
        if self.args.ddp_find_unused_parameters is None:
            self.args.ddp_find_unused_parameters = False
        super().create_accelerator_and_postprocess()
        if self.is_fsdp_enabled or self.is_deepspeed_enabled or self.accelerator.parallelism_config:
            raise ArgumentError(
                "accelerate is set up to shard the model itself; launch with torchrun, leave out "
                'fsdp, deepspeed and parallelism_config, and call fully_shard with mesh["dp"]'
            )
        GroupAccelerator.take_over(self.accelerator, self.model.group)

    def get_tp_size(self) -> int:
        return int(self.model.group.size)

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        """This rank's share, since `Trainer` adds up all ranks'."""
        return int(super().floating_point_ops(inputs) // self.model.group.size)

    def prediction_step(
        self,
        model: Any,
        inputs: dict[str, Any],
        prediction_loss_only: bool,
        *rest: Any,
        **more: Any,
    ) -> Any:
        inputs = inputs if prediction_loss_only else self._with_logits(inputs)
        return super().prediction_step(model, inputs, prediction_loss_only, *rest, **more)

    def save_model(self, *arguments: Any, **keywords: Any) -> None:
        """All ranks call this together."""
        self.model.group.synchronize()
        if is_peft_model(self.model):
            from tpo.models._peft import whole_adapter_state

            self._whole_state = whole_adapter_state(self.model, self.args.should_save)
        else:
            state = self.model.state_dict(keep_vars=True)
            self._whole_state = gather_all(state, self.args.should_save)
        try:
            super().save_model(*arguments, **keywords)
        finally:
            self._whole_state = None
        _wait_for_all()

    def _prepare_inputs(self, inputs: dict[str, Any]) -> Any:
        has_own_loss = self.compute_loss.__func__ is not transformers.Trainer.compute_loss
        return super()._prepare_inputs(self._with_logits(inputs) if has_own_loss else inputs)

    def _with_logits(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return inputs if self.model.has_own_forward else {"return_logits": True, **inputs}

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        super()._save(output_dir, self._whole_state if state_dict is None else state_dict)

    def _move_model_to_device(self, *_: object) -> None:
        """It lies on its group's device."""

    def _load_from_checkpoint(self, resume_from_checkpoint: str, *_: object) -> None:
        if is_peft_model(self.model):
            _load_adapters(self.model, Path(resume_from_checkpoint))
        else:
            load_checkpoint(self.model, resume_from_checkpoint)

    def _load_best_model(self) -> None:
        self._load_from_checkpoint(self.state.best_model_checkpoint)

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        state, is_wanted = self.optimizer.state_dict(), self.args.should_save
        whole = {key: gather_all(each, is_wanted) for key, each in sorted(state["state"].items())}
        if is_wanted:
            torch.save({**state, "state": whole}, Path(output_dir, OPTIMIZER_NAME))
            torch.save(self.lr_scheduler.state_dict(), Path(output_dir, SCHEDULER_NAME))
        _wait_for_all()

    def _load_optimizer_and_scheduler(self, checkpoint: str) -> None:
        """As `Trainer`, it starts afresh if the checkpoint holds only the model."""
        paths = [Path(checkpoint, name) for name in (OPTIMIZER_NAME, SCHEDULER_NAME)]
        with all_or_none([self.model.group]):
            if all(path.is_file() for path in paths):
                state = torch.load(paths[0], "cpu", weights_only=True, mmap=True)
                owners = [each for group in self.optimizer.param_groups for each in group["params"]]
                for key, each in state["state"].items():
                    state["state"][key] = slice_state(each, owners[key])
                self.optimizer.load_state_dict(state)
                self.lr_scheduler.load_state_dict(torch.load(paths[1], weights_only=True))


class Trainer(TrainerMixin, transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer`, for what `tpo.shard` returns."""


def _load_adapters(model: Any, checkpoint: Path) -> None:
    """PEFT saves the default adapter at the top, and the others in folders of their own. Where
    there are such folders, as for TRL's reference adapter, `Trainer` leaves out the default one."""
    with all_or_none([model.group]):
        folders = {
            name: checkpoint if name == "default" else checkpoint / name
            for name in model.peft_config
        }
        for name, folder in folders.items():
            if not (folder / "adapter_config.json").is_file():
                raise ArgumentError(
                    f"{checkpoint} has no adapter '{name}'; resume with the saved adapters only"
                )
    for name, folder in folders.items():
        model.load_adapter(str(folder), name, is_trainable=True)


def _wait_for_all() -> None:
    """accelerate's own barrier takes each rank to have a GPU of its own."""
    if dist.is_initialized():
        dist.barrier()


def _check_job(model: Any, arguments: Any) -> None:
    model = model.get_base_model() if is_peft_model(model) else model
    if not isinstance(model, ShardedModel):
        raise ArgumentError("tpo.Trainer takes as its model what tpo.shard returns")
    if arguments.device.type != model.group.device.type or (
        arguments.device.type == "cuda" and arguments.device != model.group.device
    ):
        raise ArgumentError(
            f"the model is on {model.group.device}, but TrainingArguments chose "
            f"{arguments.device}; make them before you call tpo.shard"
        )
    if dist.is_initialized() and arguments.world_size != dist.get_world_size():
        raise ArgumentError(
            f"TrainingArguments sees {arguments.world_size} of the {dist.get_world_size()} ranks; "
            'launch with torchrun, and on the CPU set use_cpu=True and ddp_backend="gloo"'
        )
    if arguments.train_sampling_strategy == "batch_rebalance":
        raise ArgumentError("batch_rebalance would give a group's ranks different batches")
    if arguments.eval_use_gather_object:
        raise ArgumentError("tpo.Trainer gathers only tensors; unset eval_use_gather_object")
