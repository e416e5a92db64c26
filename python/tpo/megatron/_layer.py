"""Megatron's block calls its layers one by one, but a region reaches from one layer into the next.

So layers form runs, anew in each call. A layer hands a `_Run` to the next in place of its output,
and the last one calls one plan for them all. It does so only where no code of the user's can see
the difference. Everywhere else, a layer takes and returns what Megatron's would.

Where Megatron's attention module stays in place, a plan reaches from one attention to the next. A
`_Run` then holds only the second half of the layer before.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from megatron.core.transformer.transformer_layer import TransformerLayer

from tpo.batch import Batch
from tpo.errors import ArgumentError, MismatchError
from tpo.executable import Executable
from tpo.megatron._autograd import run_plan
from tpo.megatron._batches import to_position_order, to_sequence_order
from tpo.megatron._edits import Interior, has_hooks_on_input
from tpo.megatron._graph import is_before_attention, name_of
from tpo.megatron._loop import Place, place_of
from tpo.megatron._modules import contents_of, layer_submodules, projections_in_plans
from tpo.megatron._settings import SettingError
from tpo.megatron._stage import Gap, Spec, Stretch

#: For each layer that calls a plan. Another set of frozen weights needs another.
_EXECUTABLES_KEPT = 4
_WHAT_PICKS_A_PLAN = (
    "Hooks on layers, wrappers and frozen weights decide what runs as one plan, so all "
    "tensor-parallel ranks need the same"
)


@dataclass
class _Run:
    #: In sequence order, if plans attend.
    hidden: torch.Tensor
    batch: Batch
    finish_checks: Callable[[], None] | None = None
    #: What Megatron's attention made in the last of the layers.
    heads: torch.Tensor | None = None
    layers: list["Layer"] = field(default_factory=list)
    #: By `LAYER.KEY`.
    parameters: dict[str, torch.Tensor] = field(default_factory=dict)


class Layer(TransformerLayer):  # type: ignore[misc]
    def __init__(self, *, spec: Spec, run: range, layer_number: int, **arguments: Any) -> None:
        config = arguments["config"]
        expected = contents_of(layer_submodules(config, spec.names, spec.core_attention))
        if contents_of(arguments["submodules"]) != expected or arguments.get("hidden_dropout"):
            raise SettingError(
                "tpo cannot honour a layer spec whose submodules or dropout were edited, since a "
                "plan does their work; use one of Megatron's own specs"
            )
        super().__init__(layer_number=layer_number, **arguments)
        self._stage = spec.stage_for(config, self.pg_collection)
        self._interior = Interior(self, self._stage.keeps_attention)
        self._number, self._serial = self.layer_number, next(self._stage.shared.layer_serials)
        #: With the names of their weights, in order. The one used last comes last.
        self._executables: dict[object, tuple[Executable, list[str]]] = {}
        #: What its latest call ran last, if it called a plan.
        self.executable: Executable | None = None
        if self._stage.keeps_attention:
            self._prepare(Gap(layer_number > run.start + 1, True), ())
            if layer_number == run.stop:
                self._prepare(Gap(True, False), ())
        elif layer_number == run.stop:
            self._prepare(tuple(range(self._number - len(run) + 1, self._number + 1)), ())

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            if self._hides_input(is_positional := bool(arguments)):
                keywords["_place"] = place_of(self, sys._getframe(1), is_positional)
            return super().__call__(*arguments, **keywords)
        except MismatchError as error:
            if "passed" in str(error):
                raise
            raise MismatchError(f"{error}. {_WHAT_PICKS_A_PLAN}") from None
        except BaseException:
            self._stage.group._refusals += 1  # If it skips this batch, its next tag differs.
            raise

    def forward(
        self,
        hidden_states: torch.Tensor | _Run,
        attention_mask: torch.Tensor | None = None,
        context: torch.Tensor | None = None,
        context_mask: torch.Tensor | None = None,
        rotary_pos_emb: torch.Tensor | None = None,
        rotary_pos_cos: torch.Tensor | None = None,
        rotary_pos_sin: torch.Tensor | None = None,
        rotary_pos_cos_sin: torch.Tensor | None = None,
        attention_bias: torch.Tensor | None = None,
        inference_context: Any = None,
        packed_seq_params: Any = None,
        sequence_len_offset: torch.Tensor | None = None,
        padding_mask: torch.Tensor | None = None,
        *,
        inference_params: Any = None,
        dynamic_inference_decode_only: bool | None = None,
        _place: Place | None = None,
    ) -> tuple[torch.Tensor | _Run, torch.Tensor | None]:
        """Megatron's dense layer ignores the same arguments as this one."""
        parameters = self._interior.fetch()
        if not isinstance(hidden_states, _Run):
            _refuse(
                rotary_pos_cos=rotary_pos_cos,
                rotary_pos_sin=rotary_pos_sin,
                rotary_pos_cos_sin=rotary_pos_cos_sin,
                attention_bias=None if self._stage.keeps_attention else attention_bias,
                inference_context=inference_context,
                inference_params=inference_params,
                sequence_len_offset=sequence_len_offset,
            )
            is_first = _place is None or not _are_joined(_place.predecessor, self, _place)
            hidden_states = self._begin(
                hidden_states, attention_mask, rotary_pos_emb, packed_seq_params, is_first
            )
        run = hidden_states
        run.layers.append(self)
        if self._stage.keeps_attention:
            merged = self._project(run, parameters)
            with projections_in_plans(self.self_attention):
                run.heads, _ = self.self_attention(
                    merged,
                    attention_mask=attention_mask,
                    rotary_pos_emb=rotary_pos_emb,
                    attention_bias=attention_bias,
                    packed_seq_params=packed_seq_params,
                )
        else:
            index = len(run.layers) - 1
            run.parameters |= {f"{index}.{key}": each for key, each in parameters.items()}
            if self.executable is not None:
                self.executable = None

        if _place is None or not _are_joined(self, _place.successor, _place):
            return self._finish(run, is_visible=True), context
        if _place.is_at_edge or len(run.layers) == self._stage.layers_per_call:
            return self._finish(run, is_visible=False), context
        return run, context

    def _hides_input(self, is_positional: bool) -> bool:
        """Whether no code of the user's sees it."""
        is_stock = type(self) is Layer and getattr(self.forward, "__func__", None) is _FORWARD
        is_plain = is_stock and self._compiled_call_impl is None
        return is_plain and not has_hooks_on_input(self, is_positional)

    def _begin(
        self,
        hidden: torch.Tensor,
        mask: torch.Tensor | None,
        angles: torch.Tensor | None,
        packed: Any,
        is_first: bool,
    ) -> _Run:
        stage = self._stage
        stage.settings.refuse_edits()
        is_in_order = hidden.dim() == 4 and not is_first
        if is_in_order:
            hidden = hidden.squeeze(2)
        if hidden.dim() != 3:
            raise ArgumentError(f"hidden_states has shape {list(hidden.shape)}, not [s, b, h]")
        if stage.keeps_attention:
            return _Run(hidden, Batch([len(hidden) * hidden.shape[1] * stage.group.size]))
        batch = stage.batches.read(hidden, packed, mask, is_first)
        finish_checks = stage.angles.start(angles)
        if not is_in_order:
            hidden = to_sequence_order(hidden, self.tp_group)
        return _Run(hidden, batch, finish_checks)

    def _project(self, run: _Run, parameters: dict[str, torch.Tensor]) -> torch.Tensor:
        """Runs up to this layer's attention, and leaves in `run` the weights that come after it."""
        later = {}
        for key, each in parameters.items():
            if is_before_attention(key):
                run.parameters[f"1.{key}"] = each
            else:
                later[f"0.{key}"] = each
        *hidden, merged = self._launch(run, Gap(run.heads is not None, True))
        run.hidden, run.parameters = hidden[0] if hidden else run.hidden, later
        return merged

    def _finish(self, run: _Run, is_visible: bool) -> torch.Tensor:
        if self._stage.keeps_attention:
            return self._launch(run, Gap(True, False))[0]
        is_batched = run.hidden.shape[1] > 1
        numbers = tuple(layer._number for layer in run.layers)
        (output,) = self._launch(run, numbers, is_exchanged=is_batched and is_visible)
        if run.finish_checks:
            run.finish_checks()
        if is_visible:
            return to_position_order(output, self.tp_group)
        # A fourth dimension says that the rows are in sequence order, even once recomputed.
        return output.unsqueeze(2) if is_batched else output

    def _launch(
        self, run: _Run, stretch: Stretch, is_exchanged: bool = False
    ) -> tuple[torch.Tensor, ...]:
        frozen = tuple(name for name, each in run.parameters.items() if not each.requires_grad)
        executable, names = self._prepare(stretch, frozen)
        weights = [run.parameters[name] for name in names]
        group = self._stage.group
        # A rank must not be left alone in an all-to-all that follows.
        caller = hash((*(layer._serial for layer in run.layers), is_exchanged))
        tag = caller, hash((group.launches, group._refusals))
        inputs = [run.hidden] if run.heads is None else [run.hidden, run.heads]
        return run_plan(executable, tag, run.batch, inputs, weights)

    def _prepare(self, stretch: Stretch, frozen: tuple[str, ...]) -> tuple[Executable, list[str]]:
        known = self._executables.pop((stretch, frozen), None)
        if known is None or known[0].is_closed:
            executable = self._stage.executable(stretch, frozen)
            known = executable, list(map(name_of, executable.signature.weights))
        self._executables[stretch, frozen] = known
        if len(self._executables) > _EXECUTABLES_KEPT:
            del self._executables[next(iter(self._executables))]
        self.executable = known[0]
        return known


_FORWARD = Layer.forward


def _are_joined(first: object, second: object, place: Place) -> bool:
    """Whether what passes from one to the other is theirs alone."""
    return (
        isinstance(first, Layer)
        and isinstance(second, Layer)
        and first._stage is second._stage
        and not first._forward_hooks
        and first._hides_input(place.is_positional)
        and second._hides_input(place.is_positional)
    )


def _refuse(**arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise SettingError(f"tpo cannot honour {name}; use one of Megatron's own specs")
