"""The forward pass of a sharded language model. transformers is imported only once there is one."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NoReturn

import torch
from torch import nn

from tpo._import.lower.carried import Samples
from tpo._import.modules import is_stock
from tpo._sharding.agreement import digest, make_tag
from tpo._sharding.inner import run_inside
from tpo._sharding.originals import refuse_dependence
from tpo.batch import even_shards
from tpo.errors import ArgumentError
from tpo.group import Group
from tpo.models._calls import Call, Given
from tpo.models._language import Loss, State, Variant
from tpo.models._packing import BOUNDARY_ARGUMENTS, IGNORED_LABEL, Packing, find_packing
from tpo.models._sharded import ShardedModel
from tpo.plan import Plan, Rows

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


class ShardedCausalLM(ShardedModel):
    """A transformers language model that runs as plans from its embedding to its loss."""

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
        own_loss = None if _is_cross_entropy(model.loss_function) else model.loss_function
        _check_arguments(model.config, others, own_loss)
        shape = _find_shape(input_ids, inputs_embeds)
        packing = find_packing(shape, attention_mask, position_ids, lengths, others)
        inputs = self._pack_inputs(packing, input_ids, inputs_embeds, token_type_ids)
        calls = self._state.calls_for(self, Variant.of(inputs))
        calls[0].require_runnable(packing.lengths)
        program, shifted = calls[0].program, others.get("shift_labels")
        vocabulary, targets = program.pieces[program.steps[-1].piece].output_width, None
        own_loss = own_loss if program.findings == Loss.FUNCTION else None
        if (given := labels if shifted is None else shifted) is not None and not own_loss:
            if program.findings == Loss.OTHER:
                raise ArgumentError(
                    f"the loss of {type(self).__name__} is more than the cross-entropy of its "
                    "logits; leave out the labels, and compute one from the logits"
                )
            shifts = shifted is None and program.findings != Loss.UNSHIFTED
            targets = packing.pack_targets(given, vocabulary, shifts)
        count: Any = others.get("num_items_in_batch")
        integers = [each for each in inputs.values() if not each.is_floating_point()]
        content = _digest_batch(*integers, given if own_loss else targets, count)
        if count is None and targets is not None:
            count = int((targets != IGNORED_LABEL).sum())
        device = self.group.device
        inputs = {name: each.to(device, non_blocking=True) for name, each in inputs.items()}
        targets = None if targets is None else targets.to(device, non_blocking=True)
        if return_logits is None:  # Code of the user's own may read them.
            return_logits = self.has_own_forward

        logits = loss = None
        if targets is not None and not return_logits:
            loss = self._run(calls, inputs, targets, packing, content)
        else:
            local = self._run(calls, inputs, None, packing, content)
            logits = self._gather_logits(local, calls[-1].plan, sum(packing.lengths))
            if targets is not None:
                loss = nn.functional.cross_entropy(logits.float(), targets.long(), reduction="sum")
            kept = logits_to_keep
            logits = packing.pad(logits)
            if isinstance(kept, torch.Tensor) or kept:
                logits = logits[..., slice(-kept, None) if isinstance(kept, int) else kept, :]
        if loss is not None:
            loss = loss / (count.to(loss.device) if isinstance(count, torch.Tensor) else count)
        elif own_loss and given is not None:
            labels = None if labels is None else labels.to(self.group.device)
            loss = own_loss(logits=logits, labels=labels, vocab_size=vocabulary, **others)
        from transformers.modeling_outputs import CausalLMOutputWithPast

        output = CausalLMOutputWithPast(loss=loss, logits=logits)
        is_dict = model.config.return_dict if return_dict is None else return_dict
        return output if is_dict else output.to_tuple()

    def generate(self, *_: Any, **__: Any) -> NoReturn:
        raise ArgumentError("a sharded model has no KV cache; generate from what it has saved")

    def resize_token_embeddings(self, *_: Any, **__: Any) -> NoReturn:
        raise ArgumentError("resize the embedding before tpo.shard")

    @property
    def has_own_forward(self) -> bool:
        """Whether a subclass of the user's defines one."""
        return type(self).forward is not ShardedCausalLM.forward

    def _current_calls(self) -> list[tuple[Call, bool]]:
        calls = self._state.calls_for(self, self._state.latest)
        return [(each, self._state.has_loss and each is calls[-1]) for each in calls]

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """`to_empty` must not spoil a rotary table, which no checkpoint would restore, nor a cast
        round it. Plans hold copies, so these need not move."""
        tables = [
            (module._buffers, name, module._buffers[name])
            for module in self.modules()
            for name in module._non_persistent_buffers_set & module._buffers.keys()
            if module is not self
        ]
        super()._apply(fn, recurse)
        for buffers, name, table in tables:
            buffers[name] = table
        return self

    def _pack_inputs(
        self, packing: Packing, ids: Any, embeddings: Any, types: Any
    ) -> dict[str, torch.Tensor]:
        """By their names in the model's own forward pass. The plan takes the first."""
        model: Any = self
        rows, width = model.get_input_embeddings().weight.shape
        if embeddings is None:
            inputs = {"input_ids": packing.pack_ids(ids, rows)}
        elif embeddings.size(-1) == width and embeddings.is_floating_point():
            inputs = {"inputs_embeds": packing.pack(embeddings)}
        else:
            raise ArgumentError(f"inputs_embeds must have {width} floating-point features")
        if packing.positions is not None:
            inputs["position_ids"] = packing.positions
        if types is not None and self._state.takes("token_type_ids"):
            inputs["token_type_ids"] = packing.pack_integers("token_type_ids", types)
        return inputs

    def _run(
        self,
        calls: list[Call],
        inputs: dict[str, torch.Tensor],
        targets: torch.Tensor | None,
        packing: Packing,
        content: int,
    ) -> torch.Tensor:
        """From tokens to this rank's logits or, with targets, to the sum of the losses."""
        self._state.has_loss = targets is not None
        tag, dtype, total = make_tag(self._identity.number, content), None, None
        # FSDP must gather the parameters of a module around all calls only once.
        shared = [e for e in calls[0].units if len(calls) > 1 and all(e in c.units for c in calls)]

        def samples() -> Samples:
            integers = {name: e for name, e in inputs.items() if not e.is_floating_point()}
            return [
                {name: each[..., None, start:end] for name, each in integers.items()}
                for start, end in pairwise([0, *accumulate(packing.lengths)])
            ]

        def run(call: Call, x: torch.Tensor) -> torch.Tensor:
            nonlocal dtype, total
            labels = targets if call is calls[-1] else None
            dtype = dtype or self._choose_dtype([call.largest_parameter()])
            results = call(x, labels, Given(packing.lengths, samples), dtype, packing.lengths, tag)
            if labels is None:
                return results[0]
            # FSDP needs a result to hook, but may round it. So the sum goes round it.
            total = results[-1][0, 0]
            return total * 0 if call.units else total

        def run_all(x: torch.Tensor) -> torch.Tensor:
            for call in calls:
                units = [each for each in call.units if each not in shared]
                x = run_inside(units, functools.partial(run, call), x)
            return x

        result = run_inside(shared, run_all, next(iter(inputs.values())))
        return result if total is None or total is result else total + result

    def _gather_logits(self, local: torch.Tensor, plan: Plan, tokens: int) -> torch.Tensor:
        outputs = [plan.signature(rank).outputs[0] for rank in range(plan.tp)]
        if outputs[0].rows == Rows.SHARD:
            dimension, sizes = 0, even_shards(tokens, plan.tp)
        elif len({each.parts[0].first_column for each in outputs}) > 1:
            dimension, sizes = 1, [each.columns for each in outputs]
        else:
            return local
        logits: torch.Tensor = _Gather.apply(local, self.group, dimension, sizes)  # type: ignore[no-untyped-call]
        return logits


def _is_cross_entropy(function: object) -> bool:
    from transformers.loss import loss_utils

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


def _find_shape(input_ids: object, inputs_embeds: object) -> torch.Size:
    if inputs_embeds is None:
        if not isinstance(input_ids, torch.Tensor) or input_ids.dim() not in (1, 2):
            raise ArgumentError("input_ids must be a tensor of [tokens] or of [batch, tokens]")
        return input_ids.shape
    if input_ids is not None:
        raise ArgumentError("pass input_ids or inputs_embeds, not both")
    if not isinstance(inputs_embeds, torch.Tensor) or inputs_embeds.dim() not in (2, 3):
        raise ArgumentError("inputs_embeds must be a tensor of [batch, tokens, features]")
    return inputs_embeds.shape[:-1]


class _Gather(torch.autograd.Function):
    """Every rank then computes the same loss, so each takes its own part of the gradient."""

    @staticmethod
    def forward(ctx: Any, local: torch.Tensor, group: Group, at: int, sizes: list[int]) -> Any:
        ctx.part = at, sum(sizes[: group.rank]), sizes[group.rank]
        shapes = [(*local.shape[:at], size, *local.shape[at + 1 :]) for size in sizes]
        return torch.cat(group.gather(local, shapes), dim=at)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        return gradients[0].narrow(*ctx.part), None, None, None
