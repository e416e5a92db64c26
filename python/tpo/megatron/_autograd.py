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


def run_plan(
    executable: Executable,
    tag: Tag,
    batch: Batch,
    hidden: torch.Tensor,
    weights: Sequence[torch.Tensor],
) -> torch.Tensor:
    output: torch.Tensor = _Call.apply(executable, tag, batch, hidden, *weights)  # type: ignore[no-untyped-call]
    return output


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        executable: Executable,
        tag: Tag,
        batch: Batch,
        hidden: torch.Tensor,
        *weights: torch.Tensor,
    ) -> torch.Tensor:
        # A pipeline stage needs an output that is no view, and frees it once it is sent. The last
        # op of a layer is a sum, so the backward pass does not read it.
        output = torch.empty_like(hidden, memory_format=torch.contiguous_format)
        inputs = _rows(hidden)
        _, saved = executable.forward(batch, [inputs], weights, [_rows(output)], tag=tag)
        ctx.executable, ctx.tag, ctx.batch, ctx.weights = executable, tag, batch, weights
        # Autograd then objects to a weight that changes before the backward pass.
        ctx.save_for_backward(inputs, saved, *weights)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise ArgumentError("tpo has no second derivatives; leave out create_graph")
        inputs, saved, *values = ctx.saved_tensors
        if saved.data_ptr() % BLOCK_ALIGNMENT_BYTES:  # A hook has stored it elsewhere.
            saved = allocate_block(len(saved), saved.device).copy_(saved)
        executable, weights = ctx.executable, ctx.weights
        in_place = claim_main_grads(weights, [node for node, _ in ctx.next_functions[1:]])
        returned = [
            torch.zeros_like(weight, dtype=torch.float32)
            if main_grad is None and info.has_gradient
            else None
            for weight, main_grad, info in zip(
                weights, in_place, executable.signature.weights, strict=True
            )
        ]
        sums = [own if main is None else main for own, main in zip(returned, in_place, strict=True)]
        (input_gradient,) = executable.backward(
            ctx.batch, [inputs], values, [None], saved, [_rows(gradient)], sums, tag=ctx.tag
        )
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            del ctx.executable  # A loss that is kept for a log must not keep it.
        # Autograd converts the sums to their weights' types.
        return None, None, None, input_gradient.view(gradient.shape), *returned


def _rows(hidden: torch.Tensor) -> torch.Tensor:
    return dense(hidden).flatten(0, 1)
