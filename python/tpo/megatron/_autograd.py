"""One call of a plan in Megatron's autograd graph."""

from collections.abc import Sequence
from typing import Any

import torch

from tpo._runtime.memory import BLOCK_ALIGNMENT_BYTES, allocate_block, dense
from tpo.batch import Batch
from tpo.errors import ArgumentError
from tpo.executable import Executable
from tpo.group import Tag
from tpo.megatron._main_grads import claim_main_grads
from tpo.plan import Rows


def run_plan(
    executable: Executable,
    tag: Tag,
    batch: Batch,
    inputs: Sequence[torch.Tensor],
    weights: Sequence[torch.Tensor],
) -> tuple[torch.Tensor, ...]:
    """Inputs and outputs are `[s or s / tp, b, width]`. The first input is the hidden states."""
    outputs: tuple[torch.Tensor, ...] = _Call.apply(executable, tag, batch, *inputs, *weights)  # type: ignore[no-untyped-call]
    return outputs


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, executable: Executable, tag: Tag, batch: Batch, *operands: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        signature, hidden = executable.signature, operands[0]
        count = len(signature.inputs)
        inputs, weights = list(map(_rows, operands[:count])), operands[count:]
        lengths = {Rows.SHARD: len(hidden), Rows.BATCH: len(hidden) * executable.group.size}
        # A pipeline stage needs an output that is no view, and frees it once it is sent. The last
        # op of a layer is a sum, so the backward pass does not read that one.
        outputs = tuple(
            hidden.new_empty(lengths[Rows(info.rows)], hidden.shape[1], info.columns)
            for info in signature.outputs
        )
        _, saved = executable.forward(batch, inputs, weights, list(map(_rows, outputs)), tag=tag)
        ctx.executable, ctx.tag, ctx.batch, ctx.weights = executable, tag, batch, weights
        ctx.shapes = [each.shape for each in operands[:count]]
        read = [
            each if info.is_read_by_backward else None
            for each, info in zip(outputs, signature.outputs, strict=True)
        ]
        # Autograd then objects to a weight that changes before the backward pass.
        ctx.save_for_backward(saved, *inputs, *read, *weights)
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise ArgumentError("tpo has no second derivatives; leave out create_graph")
        saved, *kept = ctx.saved_tensors
        count, end = len(ctx.shapes), len(ctx.shapes) + len(gradients)
        inputs, values = kept[:count], kept[end:]
        outputs = [None if each is None else _rows(each) for each in kept[count:end]]
        if saved.data_ptr() % BLOCK_ALIGNMENT_BYTES:  # A hook has stored it elsewhere.
            saved = allocate_block(len(saved), saved.device).copy_(saved)
        executable, weights = ctx.executable, ctx.weights
        in_place = claim_main_grads(weights, [node for node, _ in ctx.next_functions[count:]])
        returned = [
            torch.zeros_like(weight, dtype=torch.float32)
            if main_grad is None and info.has_gradient
            else None
            for weight, main_grad, info in zip(
                weights, in_place, executable.signature.weights, strict=True
            )
        ]
        sums = [own if main is None else main for own, main in zip(returned, in_place, strict=True)]
        made = executable.backward(
            ctx.batch, inputs, values, outputs, saved, [*map(_rows, gradients)], sums, tag=ctx.tag
        )
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            del ctx.executable  # A loss that is kept for a log must not keep it.
        # Autograd converts the sums to their weights' types.
        return None, None, None, *map(torch.Tensor.view, made, ctx.shapes), *returned


def _rows(hidden: torch.Tensor) -> torch.Tensor:
    return dense(hidden).flatten(0, 1)
