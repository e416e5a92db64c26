"""The forward pass of a sharded language model. transformers is imported only once there is one."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import nn

from tpo._import.modules import is_stock, own_attributes
from tpo._operators.variant import holding_weights
from tpo._sharding.agreement import digest, digest_samples, drawing_alike, make_tag
from tpo._sharding.hooks import HOOKS, is_fsdp_hook
from tpo._sharding.inner import TablelessStandIn
from tpo._sharding.originals import refuse_dependence
from tpo.errors import ArgumentError
from tpo.models._calls import Call
from tpo.models._decoding import Step, can_cache
from tpo.models._language import Loss, Variant
from tpo.models._packing import BOUNDARY_ARGUMENTS, IGNORED_LABEL, Packing, find_packing
from tpo.models._pass import Pass, score_logits
from tpo.models._requests import (
    Request,
    choose_scoring,
    choose_taps,
    columns_of,
    gather_hidden_states,
    keep_logits,
    place_scores,
    require_hidden_state,
)
from tpo.models._scores import Score
from tpo.models._sharded import ShardedModel
from tpo.models._state import State

#: Arguments of transformers' own, with the value that asks for what a sharded model does anyway.
_NEUTRAL_ARGUMENTS = {"is_causal": True, "output_attentions": False, "ignore_index": IGNORED_LABEL}
_NEUTRAL_ARGUMENTS |= {"output_router_logits": False}
#: Two only size FlashAttention's grid. `generate` hands on the others, which no model reads.
_HINTS = ("max_length_q", "max_length_k", "tokenizer", "assistant_tokenizer")


class ShardedCausalLM(ShardedModel):
    """A transformers language model that runs as plans from its embedding to its loss."""

    _state: State
    #: The head runs on this many tokens at a time.
    _head_tokens: int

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
        past_key_values: Any = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | Collection[int] | None = None,
        logits_to_keep: int | torch.Tensor = 0,
        return_logits: bool | None = None,
        return_log_probs: bool = False,
        temperature: float = 1.0,
        token_scores: Collection[str] = (),
        return_dict: bool | None = None,
        **others: Any,
    ) -> Any:
        """As the original model's, for a padded batch or for packed sequences.

        Padding is never computed, and its logits are zeros. Packed sequences are told apart by
        `position_ids` or by `lengths`. With labels the logits are never gathered, and are None,
        unless `return_logits` asks for them. Integer tensors are best left on the CPU.

        `return_log_probs` adds each label's `log_probs` and `entropy`, at `temperature`, and those
        of "is_top1", "mean_logits" and "log_sum_sq_probs" that `token_scores` names.
        """
        from transformers.modeling_outputs import CausalLMOutputWithPast

        from tpo.models._outputs import ScoredOutput

        model: Any = self
        own_loss = None if _is_cross_entropy(model.loss_function) else model.loss_function
        _check_arguments(model.config, others, own_loss)
        shifted = others.get("shift_labels")
        given = labels if shifted is None else shifted
        scoring = choose_scoring(return_log_probs, temperature, token_scores, given is not None)
        request = self._read(
            (input_ids, inputs_embeds, token_type_ids),
            (attention_mask, position_ids, lengths, others),
            (past_key_values, use_cache),
            output_hidden_states,
        )
        packing, program = request.packing, request.pipeline.program
        vocabulary, targets = program.pieces[program.steps[-1].piece].output_width, None
        own_loss = own_loss if program.findings == Loss.FUNCTION else None
        shifts = shifted is None and program.findings != Loss.UNSHIFTED
        if given is not None and (scoring or not own_loss):
            if program.findings == Loss.OTHER and not scoring:
                raise ArgumentError(
                    f"the loss of {type(self).__name__} is more than the cross-entropy of its "
                    "logits; leave out the labels, and compute one from the logits"
                )
            targets = packing.pack_targets(given, vocabulary, shifts)
        count: Any = others.get("num_items_in_batch")
        kept = logits_to_keep.cpu() if isinstance(logits_to_keep, torch.Tensor) else logits_to_keep
        run = self._begin(request, given if own_loss else targets, count, kept, temperature)
        if count is None and targets is not None:
            count = int((targets != IGNORED_LABEL).sum())
        if return_logits is None:  # Code of the user's own may read them.
            return_logits = self.has_own_forward and not scoring

        logits = loss = scored = None
        self._state.has_loss = targets is not None and not (return_logits or scoring)
        if targets is None:
            logits = keep_logits(run, packing, kept)
        elif return_logits or own_loss:
            rows = run.logits(None)
            logits = packing.pad(rows)[..., columns_of(kept), :]
            if scoring:
                tokens = (targets != IGNORED_LABEL).nonzero()[:, 0]
                scored = tokens, score_logits(rows[tokens], targets[tokens], scoring)
            else:
                on_device = targets.to(rows.device, non_blocking=True).long()
                loss = nn.functional.cross_entropy(rows.float(), on_device, reduction="sum")
        elif scoring:
            scored = run.scores(targets, self._head_tokens, scoring)
        else:
            loss = run.loss(targets, self._head_tokens)

        if scored and program.findings != Loss.OTHER:
            loss = -scored[1][Score.LOG_PROBS].sum()
        if own_loss and given is not None:
            labels = None if labels is None else labels.to(self.group.device)
            loss = own_loss(logits=logits, labels=labels, vocab_size=vocabulary, **others)
        elif loss is not None:
            loss = loss / (count.to(loss.device) if isinstance(count, torch.Tensor) else count)
        output = (ScoredOutput if scored else CausalLMOutputWithPast)(
            loss=loss,
            logits=logits,
            past_key_values=request.cache,
            hidden_states=gather_hidden_states(run, request),
            **(place_scores(packing, *scored, shifts, token_scores) if scored else {}),
        )
        is_dict = model.config.return_dict if return_dict is None else return_dict
        return output if is_dict else output.to_tuple()

    def generate(self, *arguments: Any, **keywords: Any) -> Any:
        """As transformers', with the same arguments on all ranks. They draw rank 0's numbers."""
        model: Any = self
        given = [*arguments[1:2], keywords.get("generation_config"), model.generation_config]
        limits = [keywords.get("max_time"), *(getattr(each, "max_time", None) for each in given)]
        if any(limits) and self.group.size > 1:
            raise ArgumentError("max_time would stop each rank at another token; leave it out")
        with torch.no_grad():
            pipeline = self._state.pipeline_for(self, Variant())
        has_types = keywords.get("token_type_ids") is not None
        if (has_types or not can_cache(pipeline)) and keywords.get("use_cache") is not False:
            warnings.warn(
                f"tpo: {type(self).__name__} has code that sees more than one token, and is not "
                "tpo's attention, so each new token computes its whole sequence again",
                stacklevel=2,
            )
            keywords["use_cache"] = False
        # FSDP frees each layer's parameters, which must not be held on to.
        is_whole = not any(
            map(is_fsdp_hook, (h for m in self.modules() for h in m._forward_pre_hooks.values()))
        )
        with drawing_alike(self.group), holding_weights() if is_whole else contextlib.nullcontext():
            return super().generate(*arguments, **keywords)  # type: ignore[misc]

    def resize_token_embeddings(self, *_: Any, **__: Any) -> NoReturn:
        raise ArgumentError("resize the embedding before tpo.shard")

    # Trainers switch checkpointing off and on in every step. A plan recomputes by itself, so these
    # two leave nothing behind that would make the model look changed.

    def enable_input_require_grads(self) -> None:
        self._require_grads_hooks: list[object] = []

    def _set_gradient_checkpointing(self, enable: bool = True, *_: Any, **__: Any) -> None:
        super()._set_gradient_checkpointing(enable)  # type: ignore[misc]

    @property
    def has_own_forward(self) -> bool:
        """Whether a subclass of the user's defines one."""
        return type(self).forward is not ShardedCausalLM.forward

    def _current_calls(self) -> list[tuple[Call, bool]]:
        pipeline = self._state.pipeline_for(self, self._state.latest)
        has_loss = self._state.has_loss and any(each.requires_grad for each in self.parameters())
        return [(each, has_loss and each is pipeline.head) for each in pipeline.calls]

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

    def _read(self, tokens: Any, boundaries: Any, caching: Any, layers: Any) -> Request:
        """Each of the first three is a tuple of the call's arguments."""
        model: Any = self
        shape, (cache, uses_cache), step = _find_shape(*tokens[:2]), caching, None
        if cache is None and not uses_cache:
            packing = find_packing(shape, *boundaries)
        else:
            from transformers import DynamicCache

            mask, positions, lengths, others = boundaries
            if any(each is not None for each in (lengths, *map(others.get, BOUNDARY_ARGUMENTS))):
                raise ArgumentError("a KV cache takes padded sequences, and not packed ones")
            if torch.is_grad_enabled():
                raise ArgumentError(
                    "a sharded model's KV cache has no gradient; call it under torch.no_grad(), "
                    "or with use_cache=False"
                )
            cache = DynamicCache(config=model.config) if cache is None else cache
            step = Step(cache, shape, mask, positions, self.group.device)
            packing = step.packing
        inputs = self._pack_inputs(packing, *tokens)
        pipeline = self._state.pipeline_for(self, Variant.of(inputs))
        taps = choose_taps(
            model.config.output_hidden_states if layers is None else layers, pipeline
        )
        if inner := frozenset(each for each in (taps or [])[:-1] if each is not None):
            pipeline = self._state.pipeline_for(self, Variant.of(inputs), inner)
        if step and not can_cache(pipeline):
            raise ArgumentError(
                f"{type(self).__name__} has code that sees more than one token, and is not tpo's "
                "attention, so it takes no KV cache; pass use_cache=False"
            )
        pipeline.head.require_runnable(step.lengths if step else packing.lengths)
        return Request(packing, inputs, pipeline, step, cache, taps)

    def _begin(self, request: Request, *compared: object) -> Pass:
        """The ranks compare their inputs, and those of `compared` that lie on the host."""
        inputs = request.inputs.values()
        content = _digest_batch(*(e for e in inputs if not e.is_floating_point()), *compared)
        content ^= digest_samples(each for each in inputs if each.is_floating_point())
        return Pass(
            request.pipeline,
            self.group,
            request.inputs,
            request.packing.lengths,
            self._choose_dtype,
            make_tag(self._identity.number, content),
            request.step,
        )


@dataclasses.dataclass(eq=False)
class BackboneForward(TablelessStandIn):
    """The forward pass of the model without its head, as in `model.model(ids)`."""

    model: Any

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        position_ids: torch.Tensor | None = None,
        *,
        token_type_ids: torch.Tensor | None = None,
        inputs_embeds: torch.Tensor | None = None,
        lengths: Sequence[int] | torch.Tensor | None = None,
        past_key_values: Any = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | Collection[int] | None = None,
        return_dict: bool | None = None,
        **others: Any,
    ) -> Any:
        from transformers.modeling_outputs import BaseModelOutputWithPast

        model, backbone = self.model, self.model.base_model
        has_hooks = any(own_attributes(backbone)[name] for name in HOOKS)
        if has_hooks or any(map(is_fsdp_hook, backbone._forward_pre_hooks.values())):
            raise ArgumentError(
                f"{model.base_model_prefix} has hooks, which its plans run too; call the whole "
                "model, with output_hidden_states=[-1]"
            )
        _check_arguments(model.config, others, None)
        request = model._read(
            (input_ids, inputs_embeds, token_type_ids),
            (attention_mask, position_ids, lengths, others),
            (past_key_values, use_cache),
            output_hidden_states,
        )
        require_hidden_state(request.pipeline)
        run = model._begin(request)
        run.run_body()
        states = gather_hidden_states(run, request)
        last = states[-1] if states else None
        output = BaseModelOutputWithPast(
            last_hidden_state=request.packing.pad(run.hidden_state()) if last is None else last,
            past_key_values=request.cache,
            hidden_states=states,
        )
        is_dict = model.config.return_dict if return_dict is None else return_dict
        return output if is_dict else output.to_tuple()


def _is_cross_entropy(function: object) -> bool:
    from transformers.loss import loss_utils

    parts = function, loss_utils.fixed_cross_entropy, nn.functional.cross_entropy
    return function is loss_utils.ForCausalLMLoss and all(map(is_stock, parts))


def _check_arguments(config: Any, others: Mapping[str, Any], own_loss: Any) -> None:
    known = [*BOUNDARY_ARGUMENTS, *_HINTS, "shift_labels", "num_items_in_batch"]
    known += inspect.signature(own_loss).parameters if own_loss else ()
    for name, value in {"output_attentions": config.output_attentions, **others}.items():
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
