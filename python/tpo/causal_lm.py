"""A Hugging Face causal language model, sharded over a group and run as one plan."""

from __future__ import annotations

import copy
import hashlib
import json
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from transformers.modeling_outputs import CausalLMOutput

from tpo._packing import IGNORED_LABEL, Packing, find_packing
from tpo.batch import as_counts, even_shards
from tpo.compiler import Option
from tpo.errors import ArgumentError
from tpo.function import Function, check_options, compile_for
from tpo.group import Group, GroupLike
from tpo.module import ShardedModule
from tpo.plan import Plan

#: What transformers' collators and trainer pass, and what has no bearing here.
_IGNORED_INPUTS = frozenset(
    {"use_cache", "return_dict", "seq_idx", "max_length_q", "max_length_k", "cu_seq_lens_k"}
)


def shard(
    model: nn.Module,
    group: GroupLike = None,
    *,
    compute_dtype: torch.dtype | None = None,
    **options: Option,
) -> ShardedCausalLM:
    """This rank's part of `model`, which it leaves as it is. All ranks call this together.

    The parameters keep their names, their types and whether they are frozen. `compute_dtype`
    defaults to autocast's type or else to theirs. `options` are those of `tpo.compile`, such as
    `max_tokens`, `strategy` and `recompute`.
    """
    return ShardedCausalLM(model, Group.of(group), compute_dtype, options)


class ShardedCausalLM(ShardedModule):
    """What `tpo.shard` returns. Every rank of the group passes the same batch."""

    def __init__(
        self,
        model: nn.Module,
        group: Group,
        compute_dtype: torch.dtype | None,
        options: Mapping[str, Option],
    ) -> None:
        super().__init__(group)
        check_options(options)
        config: Any = getattr(model, "config", None)
        if not isinstance(model, nn.Module) or not hasattr(config, "to_json_string"):
            raise ArgumentError(f"tpo.shard takes a transformers model, not {type(model).__name__}")
        self.config, self.compute_dtype = copy.deepcopy(config), compute_dtype
        self._description = json.loads(config.to_json_string(use_diff=False))
        self._description.pop("_name_or_path", None)
        self._options = dict(options)
        if getattr(model, "is_gradient_checkpointing", False):
            self._options.setdefault("recompute", "full")
        self._functions: dict[tuple[bool, bool], Function] = {}
        self._has_loss, self._has_compared_inputs = True, False

        sources = dict(model.named_parameters())
        dtype = max(sources.values(), key=torch.Tensor.numel).dtype
        plan = compile_for(self._description, group, compute_dtype or dtype, False, self._options)
        _require_fit(plan, sources, type(model).__name__)
        self._lay_out(plan, {name: tuple(each.shape) for name, each in sources.items()}, dtype)
        self._vocabulary = [
            plan.signature(rank).outputs[0].parts[0].columns for rank in range(group.size)
        ]
        self._take_slices(sources)
        names = {id(parameter): name for name, parameter in sources.items()}
        self.aliases = {
            alias: names[id(parameter)]
            for alias, parameter in model.named_parameters(remove_duplicate=False)
            if alias not in sources
        }
        self.train(model.training)

    # It reads the batch on the host, and the rest is one operator.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        position_ids: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        *,
        lengths: Sequence[int] | torch.Tensor | None = None,
        shift_labels: torch.Tensor | None = None,
        num_items_in_batch: torch.Tensor | int | None = None,
        return_logits: bool | None = None,
        **others: Any,
    ) -> CausalLMOutput:
        """As the original model's, for a padded batch or for packed sequences.

        Padding is never computed, and its logits are zeros. Packed sequences are told apart by
        `position_ids` or by `lengths`. With labels the logits are never gathered, and are None,
        unless `return_logits` asks for them. Integer tensors are best left on the CPU.
        """
        boundaries = others.pop("cu_seq_lens_q", None)
        if boundaries is not None and position_ids is None and lengths is None:
            lengths = [
                end - start for start, end in pairwise(as_counts("cu_seq_lens_q", boundaries))
            ]
        for name, value in others.items():
            if name not in _IGNORED_INPUTS and value is not None and value is not False:
                raise ArgumentError(f"a sharded model does not take {name}")
        packing = find_packing(input_ids, attention_mask, position_ids, lengths)
        inputs = [packing.pack_ids(input_ids, sum(self._vocabulary))]
        if (given := labels if shift_labels is None else shift_labels) is not None:
            inputs.append(packing.pack_targets(given, sum(self._vocabulary), shift_labels is None))
        self._compare_first_inputs(inputs)
        inputs = [each.to(self.group.device, non_blocking=True) for each in inputs]

        logits = total = None
        if given is not None and not return_logits:
            totals = self._run(inputs, packing)[-1]
            total, count = totals[0, 0], totals[0, 1].detach()
        else:
            (local,) = self._run(inputs[:1], packing)
            logits = _GatherColumns.apply(local, self.group, self._vocabulary)  # type: ignore[no-untyped-call]
            if given is not None:
                total = nn.functional.cross_entropy(
                    logits.float(), inputs[1].long(), reduction="sum"
                )
                count = (inputs[1] != IGNORED_LABEL).sum()
            logits = _pad(logits, packing)
        if total is None:
            return CausalLMOutput(logits=logits)
        if num_items_in_batch is not None:
            count = torch.as_tensor(num_items_in_batch).to(total.device)
        loss: Any = total / count
        return CausalLMOutput(loss=loss, logits=logits)

    def _function(self) -> Function:
        key = self._has_loss, self.training
        if key not in self._functions:
            options = {**self._options, "no_loss": not self._has_loss}
            if not self.training:
                options["no_dropout"] = True
            self._functions[key] = Function.of(
                self._description, self.group, list(self.parts[0]), **options
            )
        return self._functions[key]

    def _choose_dtype(self, parameters: Sequence[torch.Tensor]) -> torch.dtype:
        return self.compute_dtype or super()._choose_dtype(parameters)

    def _run(self, inputs: list[torch.Tensor], packing: Packing) -> list[torch.Tensor]:
        self._has_loss, parameters = len(inputs) > 1, self._gather_parameters()
        shards = even_shards(sum(packing.lengths), self.group.size)
        dtype, function = self._choose_dtype(parameters), self._function()
        return function(inputs, parameters, dtype, shards, packing.lengths, self._has_loss)

    def _take_slices(self, sources: Mapping[str, torch.Tensor]) -> None:
        """A parameter on the meta device stays NaN, until a state is loaded."""
        digests = {}
        for name, part in self.parts[self.group.rank].items():
            source, parameter = sources[part.source_name], self.get_parameter(name)
            parameter.data = parameter.data.to(source.dtype)
            parameter.requires_grad_(source.requires_grad)
            if not source.is_meta:
                self._load_slice(name, source)
            digests[name] = _digest([] if source.is_meta else [source.flatten()[::1021]])
        self._require_same(
            hashlib.blake2b(repr(self.full_shapes).encode()).digest(),
            "holds a model of other shapes",
            "give all ranks the same config",
        )
        everyone = self.group.all_gather(mine := b"".join(digests.values()))
        for rank, theirs in enumerate(everyone):
            if theirs != everyone[0]:
                place = next(i for i in range(len(mine)) if theirs[i] != everyone[0][i])
                raise ArgumentError(
                    f"rank {rank} holds another {list(digests)[place // _DIGEST_BYTES]} than rank "
                    "0; load one checkpoint on all ranks, or seed them alike"
                )

    def _compare_first_inputs(self, inputs: Sequence[torch.Tensor]) -> None:
        """The runtime compares only lengths, so a sampler over all ranks could go unnoticed."""
        if not self._has_compared_inputs:
            advice = "all ranks of a tensor-parallel group take the same batch"
            self._require_same(_digest(inputs), "passed other tokens", advice)
            self._has_compared_inputs = True

    def _require_same(self, digest: bytes, difference: str, advice: str) -> None:
        everyone = self.group.all_gather(digest)
        if strays := [rank for rank, each in enumerate(everyone) if each != everyone[0]]:
            raise ArgumentError(f"rank {strays[0]} {difference} than rank 0; {advice}")


_DIGEST_BYTES = 8


def _digest(tensors: Sequence[torch.Tensor]) -> bytes:
    digest = hashlib.blake2b(digest_size=_DIGEST_BYTES)
    for tensor in tensors:
        digest.update(tensor.detach().to("cpu", torch.float64).numpy().tobytes())
    return digest.digest()


def _require_fit(plan: Plan, sources: Mapping[str, torch.Tensor], kind: str) -> None:
    """The plan comes from the config, so it would ignore whatever was done to the model since."""
    shapes: dict[str, tuple[int, int]] = {}
    for weight in plan.signature(plan.tp - 1).weights:
        for part in weight.parts:
            shape = part.source_rows, part.first_column + part.columns
            shapes[part.source_name] = shape[::-1] if part.source_is_transposed else shape
    advice = "tpo.shard takes a causal LM as its config describes it, with no adapters"
    if extra := sorted(sources.keys() - shapes.keys()):
        raise ArgumentError(f"{kind} has the unexpected parameter {extra[0]}; {advice}")
    for name, shape in shapes.items():
        if name not in sources:
            raise ArgumentError(f"{kind} lacks the parameter {name}; {advice}")
        if (*sources[name].shape, 1)[:2] != shape:
            found = list(sources[name].shape)
            raise ArgumentError(f"{name} has shape {found}, not {list(shape)}; {advice}")


def _pad(logits: torch.Tensor, packing: Packing) -> torch.Tensor:
    shape = *packing.is_token.shape, logits.shape[1]
    if len(logits) == packing.is_token.numel():
        return logits.view(shape)
    return logits.new_zeros(shape).index_put((packing.is_token.to(logits.device),), logits)


class _GatherColumns(torch.autograd.Function):
    """Every rank then computes the same loss, so each takes its own columns of the gradient."""

    @staticmethod
    def forward(ctx: Any, local: torch.Tensor, group: Group, widths: list[int]) -> torch.Tensor:
        ctx.columns = sum(widths[: group.rank]), widths[group.rank]
        return torch.cat(group.gather(local, [(len(local), width) for width in widths]), dim=1)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return gradients[0].narrow(1, *ctx.columns), None, None
