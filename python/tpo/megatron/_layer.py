"""Megatron's block calls its layers one by one, but a region reaches from one layer into the next.

So layers form runs. The last layer of a run calls one plan for them all, and the others hand their
input on.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from megatron.core.transformer.transformer_layer import TransformerLayer

from tpo.batch import Batch
from tpo.compiler import Graph
from tpo.executable import Executable
from tpo.function import compile_for
from tpo.group import Group, GroupLike
from tpo.megatron import _batches
from tpo.megatron._autograd import run_plan
from tpo.megatron._graph import graph_of, name_of, pattern_of
from tpo.megatron._modules import fetch, inner_modules, refuse_hooks
from tpo.megatron._rotary import Rotary, check_angles
from tpo.megatron._settings import SettingError, dtype_of
from tpo.plan import Plan

# Megatron's data- and pipeline-parallel transfers must be able to start beside a waiting kernel.
_SMS_FOR_OTHER_GROUPS = 8


@dataclass
class Stage:
    """What the layers of one block share."""

    layer_count: int
    rotary: Rotary | None
    group: GroupLike
    options: Mapping[str, Any]
    #: The layers of the run that is being built.
    unfinished: list["Layer"] = field(default_factory=list)
    #: The latest `PackedSeqParams`, and its batch.
    latest: tuple[Any, Batch] | None = None


class Layer(TransformerLayer):  # type: ignore[misc]
    def __init__(self, *, stage: Stage, run: range, layer_number: int, **arguments: Any) -> None:
        super().__init__(layer_number=layer_number, **arguments)
        #: On the last layer of a run: what its latest call ran.
        self.executable: Executable | None = None
        if layer_number - 1 == run.start:
            stage.unfinished = []
        stage.unfinished.append(self)
        if layer_number != run.stop:
            return

        self._stage, self._run, self._layers = stage, run, stage.unfinished
        self._are_angles_checked = False
        group = _default_group(self.tp_group) if stage.group is None else Group.of(stage.group)
        if (group.rank, group.size) != (self.tp_group.rank(), self.tp_group.size()):
            raise SettingError(
                f"the group is rank {group.rank} of {group.size}, but the tensor-parallel rank is "
                f"{self.tp_group.rank()} of {self.tp_group.size()}; make it of that process group"
            )
        graph = graph_of(self.config, stage.rotary, [layer.layer_number for layer in self._layers])
        self._compile = functools.partial(
            _plan, graph, group, dtype_of(self.config), **stage.options
        )
        plan, self._names = self._compile(frozen=())
        self.executable = Executable.of(plan, group)
        self._inner = [each for layer in self._layers for each in inner_modules(layer)]

    def forward(
        self,
        hidden_states: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        context: torch.Tensor | None = None,
        *,
        rotary_pos_emb: torch.Tensor | None = None,
        packed_seq_params: Any = None,
        **others: Any,
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        if self.executable is None:
            return hidden_states, context
        for name in ("inference_context", "inference_params", "attention_bias"):
            if others.get(name) is not None:
                raise SettingError(f"tpo cannot honour {name}; use one of Megatron's own specs")
        refuse_hooks(self._inner)
        if not self._are_angles_checked:
            self._are_angles_checked = check_angles(self._stage.rotary, rotary_pos_emb)

        batch = self._batch_of(hidden_states, packed_seq_params)
        if self._run.start == 0:
            _batches.check_causal(attention_mask)
            hidden_states = _batches.to_sequence_order(hidden_states, self.tp_group)
        parameters = {name: fetch(self._layers, name) for name in self._names}
        frozen = tuple(name for name, each in parameters.items() if not each.requires_grad)
        plan, names = self._compile(frozen=frozen)
        self.executable = Executable.of(plan, self.executable.group)
        weights = [parameters[name] for name in names]
        hidden_states = run_plan(self.executable, batch, hidden_states, weights)
        if self._run.stop == self._stage.layer_count:
            hidden_states = _batches.to_position_order(hidden_states, self.tp_group)
        return hidden_states, context

    def _batch_of(self, hidden: torch.Tensor, packed: Any) -> Batch:
        """Reading offsets waits for the GPU, so later runs take the first run's reading."""
        stage = self._stage
        is_known = packed is not None and stage.latest is not None and stage.latest[0] is packed
        if stage.latest is None or not is_known or self._run.start == 0:
            stage.latest = packed, _batches.batch_of(hidden, self.tp_group.size(), packed)
        return stage.latest[1]


# Both are made by all ranks together, so neither may vanish when one rank collects garbage.
@functools.cache
def _default_group(ranks: dist.ProcessGroup) -> Group:
    if ranks.size() == dist.get_world_size():
        return Group.of(ranks)
    return Group(ranks, reserved_sms=_SMS_FOR_OTHER_GROUPS)


@functools.cache
def _plan(
    graph: Graph, group: Group, dtype: torch.dtype, frozen: tuple[str, ...], **options: Any
) -> tuple[Plan, list[str]]:
    """With the names of its weights, in order."""
    options["freeze"] = pattern_of(frozen) if frozen else None
    plan = compile_for(graph, group, dtype, True, options)
    return plan, [name_of(weight) for weight in plan.signature(group.rank).weights]
