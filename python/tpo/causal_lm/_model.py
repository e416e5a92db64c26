"""The methods that a sharded model has in place of transformers' own."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor
from transformers.loss import loss_utils
from transformers.modeling_outputs import CausalLMOutputWithPast

from tpo._sharding.agreement import all_or_none, digest, make_tag
from tpo._sharding.inner import run_inside
from tpo._sharding.mesh import is_first_holder
from tpo._sharding.originals import refuse_dependence
from tpo.batch import even_shards
from tpo.causal_lm._audit import is_stock
from tpo.causal_lm._calls import Call
from tpo.causal_lm._cloning import tables_of
from tpo.causal_lm._packing import BOUNDARY_ARGUMENTS, IGNORED_LABEL, Packing, find_packing
from tpo.causal_lm._state import Settings, State
from tpo.errors import ArgumentError, GroupError
from tpo.group import Group
from tpo.module import ShardedModule
from tpo.plan import Plan
from tpo.state import gather_all

#: Arguments of transformers' own, with the value that asks for what a sharded model does anyway.
_NEUTRAL_ARGUMENTS = {
    "is_causal": True,
    "use_cache": False,
    "output_attentions": False,
    "output_hidden_states": False,
    "ignore_index": IGNORED_LABEL,
}
#: They only size FlashAttention's grid.
_HINTS = ("max_length_q", "max_length_k")


class ShardedCausalLM(ShardedModule):
    """What `tpo.shard` mixes into the model's class. Every rank passes the same batch."""

    compute_dtype: torch.dtype | None
    _settings: Settings
    _state: State

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        result = super().__call__(*arguments, **keywords)
        has_own_code = self.has_own_forward or "forward" in vars(self) or self._forward_hooks
        if has_own_code or not _is_cross_entropy(self.loss_function):
            refuse_dependence(result)
        return result

    # It reads the batch on the host, and the rest is a few operators.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        position_ids: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        *,
        token_type_ids: torch.Tensor | None = None,
        inputs_embeds: torch.Tensor | None = None,
        lengths: Sequence[int] | torch.Tensor | None = None,
        logits_to_keep: int | torch.Tensor = 0,
        return_logits: bool | None = None,
        return_dict: bool | None = None,
        **others: Any,
    ) -> Any:
        """As the original model's, for a padded batch or for packed sequences.

        Padding is never computed, and its logits are zeros. Packed sequences are told apart by
        `position_ids` or by `lengths`. With labels the logits are never gathered, and are None,
        unless `return_logits` asks for them. Integer tensors are best left on the CPU.
        """
        model: Any = self
        audit = self._state.refresh(self, self.group, self._settings)
        if not self._settings.options.get("no_dropout"):
            audit.refuse_dropout()
        own_loss = None if _is_cross_entropy(model.loss_function) else model.loss_function
        # They are named so that `Trainer` keeps their columns. Only GPT-2 has a use for the first.
        is_read = token_type_ids is not None and model.config.model_type == "gpt2"
        named = {"token_type_ids": is_read or None, "inputs_embeds": inputs_embeds}
        _check_arguments(model.config, others | named, own_loss)
        packing = find_packing(input_ids, attention_mask, position_ids, lengths, others)
        vocabulary, shifted = model.config.vocab_size, others.get("shift_labels")
        inputs = [packing.pack_ids(input_ids, vocabulary)]
        if (given := labels if shifted is None else shifted) is not None and not own_loss:
            inputs.append(packing.pack_targets(given, vocabulary, shifted is None))
        count: Any = others.get("num_items_in_batch")
        content = _digest_batch(*inputs, *([given] if own_loss else []), count)
        if count is None and len(inputs) > 1:
            count = int((inputs[1] != IGNORED_LABEL).sum())
        inputs = [each.to(self.group.device, non_blocking=True) for each in inputs]
        if return_logits is None:  # Code of the user's own may read them.
            return_logits = self.has_own_forward

        logits = loss = None
        if len(inputs) > 1 and not return_logits:
            loss = self._run(inputs, packing, content)
        else:
            logits = self._gather_logits(self._run(inputs[:1], packing, content))
            if len(inputs) > 1:
                targets = inputs[1].long()
                loss = nn.functional.cross_entropy(logits.float(), targets, reduction="sum")
            kept = logits_to_keep
            logits = packing.pad(logits)
            if isinstance(kept, torch.Tensor) or kept:
                logits = logits[..., slice(-kept, None) if isinstance(kept, int) else kept, :]
        if loss is not None:
            loss = loss / (count.to(loss.device) if isinstance(count, torch.Tensor) else count)
        elif own_loss and given is not None:
            labels = None if labels is None else labels.to(self.group.device)
            loss = own_loss(logits=logits, labels=labels, vocab_size=vocabulary, **others)
        output = CausalLMOutputWithPast(loss=loss, logits=logits)
        is_dict = model.config.return_dict if return_dict is None else return_dict
        return output if is_dict else output.to_tuple()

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

    def generate(self, *_: Any, **__: Any) -> NoReturn:
        raise ArgumentError("a sharded model has no KV cache; generate from what it has saved")

    def resize_token_embeddings(self, *_: Any, **__: Any) -> NoReturn:
        raise ArgumentError("resize the embedding before tpo.shard")

    @property
    def has_own_forward(self) -> bool:
        """Whether a subclass of the user's defines one."""
        return type(self).forward is not ShardedCausalLM.forward

    def current_plans(self) -> list[Plan]:
        self._state.refresh(self, self.group, self._settings)
        dtype = self._choose_dtype(self._state.calls[0].parameters())
        plans = [
            call.function(self._state.has_loss).current_plan(call.parameters(), dtype)
            for call in self._state.calls
        ]
        return list(dict.fromkeys(plans))

    def __getattr__(self, name: str) -> Any:
        # On GPUs accelerate would refuse DTensors next, with advice that does not apply.
        if name == "_is_accelerate_prepared" and self.group.device.type == "cuda":  # noqa: SIM102
            if dist.is_initialized() and dist.get_world_size() > 1:
                raise ArgumentError(
                    "accelerate takes every rank for a copy of the whole model; use tpo.Trainer, "
                    'or DistributedDataParallel(model, device_mesh=mesh["dp"])'
                )
        return super().__getattr__(name)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """`to_empty` must not spoil the rotary table, which no checkpoint would restore."""
        tables = tables_of(self)
        super()._apply(fn, recurse)
        for buffers, name, table in tables:
            buffers[name] = table
        return self

    def _choose_dtype(self, parameters: Sequence[torch.Tensor]) -> torch.dtype:
        return self.compute_dtype or super()._choose_dtype(parameters)

    def _run(self, inputs: list[torch.Tensor], packing: Packing, content: int) -> torch.Tensor:
        """From token ids to this rank's logits or, with labels, to the sum of the losses."""
        self._state.has_loss = has_loss = len(inputs) > 1
        batch = even_shards(sum(packing.lengths), self.group.size), packing.lengths
        tag, dtype, total = make_tag(self._identity.number, content), None, None

        def run(call: Call, x: torch.Tensor) -> torch.Tensor:
            nonlocal dtype, total
            parameters, is_scored = call.checked_parameters(), has_loss and call.span.has_head
            dtype = dtype or self._choose_dtype(parameters)
            given = [x.to(dtype) if x.is_floating_point() else x, *inputs[1:][:is_scored]]
            results = call.function(has_loss)(given, parameters, dtype, *batch, is_scored, tag)
            if not is_scored:
                return results[0]
            # FSDP needs a result to hook, but may round it. So the sum goes round it.
            total = results[-1][0, 0]
            return total * 0 if call.units or self._state.units else total

        def run_all(x: torch.Tensor) -> torch.Tensor:
            for call in self._state.calls:
                x = run_inside(call.units, lambda x, call=call: run(call, x), x)  # type: ignore[misc]
            return x

        result = run_inside(self._state.units, run_all, inputs[0])
        return result if total is None or total is result else total + result

    def _gather_logits(self, local: torch.Tensor) -> torch.Tensor:
        plan = self._state.spans[-1].plan
        widths = [plan.signature(rank).outputs[0].columns for rank in range(plan.tp)]
        logits: torch.Tensor = _GatherColumns.apply(local, self.group, widths)  # type: ignore[no-untyped-call]
        return logits


def _is_cross_entropy(function: object) -> bool:
    parts = function, loss_utils.fixed_cross_entropy, nn.functional.cross_entropy
    return function is loss_utils.ForCausalLMLoss and all(map(is_stock, parts))


def _check_arguments(config: Any, others: Mapping[str, Any], own_loss: Any) -> None:
    known = [*BOUNDARY_ARGUMENTS, *_HINTS, "shift_labels", "num_items_in_batch"]
    known += inspect.signature(own_loss).parameters if own_loss else ()
    outputs = {name: getattr(config, name) for name in _NEUTRAL_ARGUMENTS if "output" in name}
    for name, value in {**outputs, **others}.items():
        if value is None or name in known:
            continue
        if name not in _NEUTRAL_ARGUMENTS:
            raise ArgumentError(f"a sharded model does not take {name}")
        if value != _NEUTRAL_ARGUMENTS[name]:
            raise ArgumentError(f"a sharded model takes only {name}={_NEUTRAL_ARGUMENTS[name]}")


def _digest_batch(*values: object) -> int:
    """Of all that lies on the host."""
    tensors = [torch.as_tensor(each) for each in values if each is not None]
    return digest(*(each.detach().double().numpy().tobytes() for each in tensors if each.is_cpu))


class _GatherColumns(torch.autograd.Function):
    """Every rank then computes the same loss, so each takes its own columns of the gradient."""

    @staticmethod
    def forward(ctx: Any, local: torch.Tensor, group: Group, widths: list[int]) -> torch.Tensor:
        ctx.columns = sum(widths[: group.rank]), widths[group.rank]
        return torch.cat(group.gather(local, [(len(local), width) for width in widths]), dim=1)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return gradients[0].narrow(1, *ctx.columns), None, None
