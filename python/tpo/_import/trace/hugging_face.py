"""Makes transformers' masks and attention one operator each, where `tpo.attention` equals them."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from tpo._import.attention import Attention, Mask
from tpo._import.modules import is_stock
from tpo._import.nodes import TOKENS, is_close
from tpo._import.trace.markers import like, mark
from tpo._import.trace.recorder import Recorder, RefusalError, aside
from tpo._import.trace.twin import Twin

#: A mask is read at these rows, of a sequence that is longer than any plan's.
_ROWS = (0, 1, 2, 61, 4099, 70_001, (1 << 21) - 1)
#: Layers pass these on to an attention that has no use for them.
_PASSED_ON = ("position_ids", "cache_position")


class Interfaces:
    def __init__(self, twin: Twin, recorder: Recorder, makes_masks: bool) -> None:
        """With `makes_masks`, the traced code does. Otherwise its caller has made them for the
        config's own attention."""
        self._twin, self._recorder, self._makes_masks = twin, recorder, makes_masks
        self._thread = threading.get_ident()
        self._masks: list[tuple[torch.Tensor, Mask | None]] = []
        #: Whether the model's attention takes the module's word on causality, given no mask.
        self._asks_module = False

    def mark_mask(self, mask: Mask, dtype: torch.dtype) -> torch.Tensor:
        shape = 1, 1, self._recorder.tokens, self._recorder.tokens
        (marked,) = mark(mask, [], [(shape, dtype)], TOKENS, dtype, torch.device("cpu"))
        self._masks.append((marked, mask))
        return marked

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        if (modeling := sys.modules.get("transformers.modeling_utils")) is None:
            yield
            return
        functions = modeling.ALL_ATTENTION_FUNCTIONS
        masking = importlib.import_module("transformers.masking_utils")
        for config in self._twin.configs:
            config.output_hidden_states = config.output_attentions = False
            name = config._attn_implementation
            if name in functions and is_stock(functions[name]):
                self._asks_module = True
                if self._makes_masks:
                    config._attn_implementation_internal = "eager"
        masks = masking.ALL_MASK_ATTENTION_FUNCTIONS
        # Some families have an instance of their own.
        interface = type(functions)
        find = self._in_trace(interface.get_interface, self._find_attention)
        # The trace is of one sequence.
        pack = self._in_trace(masking.find_packed_sequence_indices, lambda *_: None)
        with (
            mock.patch.object(interface, "get_interface", find),
            mock.patch.object(masking, "find_packed_sequence_indices", pack),
            mock.patch.dict(masks._local_mapping, eager=self._in_trace(masks["eager"], self._mask)),
        ):
            yield

    def _in_trace(self, original: Any, replacement: Any) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != self._thread:
                return original(*args, **kwargs)
            return replacement(original, *args, **kwargs)

        return call

    def _mask(self, original: Any, **keywords: Any) -> Any:
        tokens = self._recorder.tokens.node.expr
        lengths = [keywords[name] for name in ("q_length", "kv_length")]
        is_plain = all(isinstance(e, torch.SymInt) and e.node.expr == tokens for e in lengths)
        is_plain &= keywords.get("attention_mask") is None and not keywords.get("use_vmap")
        if is_plain and (mask := aside(lambda: _recognize_mask(keywords["mask_function"]))):
            return self.mark_mask(mask, keywords["dtype"])
        self._masks.append((original(**keywords), None))
        return self._masks[-1][0]

    def _find_attention(self, original: Any, functions: Any, name: str, default: Any) -> Any:
        chosen, eager = original(functions, name, default), default
        if chosen is not eager and not is_stock(chosen):
            return chosen
        return functools.partial(self._attend, eager, chosen)

    def _attend(self, eager: Any, chosen: Any, module: Any, *args: Any, **keywords: Any) -> Any:
        self._recorder.note_dropout(keywords.get("dropout") or 0)
        keywords |= {"dropout": 0.0} if "dropout" in keywords else {}
        given = args[3] if len(args) > 3 else keywords.pop("attention_mask", None)
        is_causal = keywords.get("is_causal")
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        mask = next((each for tensor, each in self._masks if tensor is given), None)
        if self._asks_module and self._makes_masks and mask == Mask(True) and not is_causal:
            raise RefusalError(
                "is_causal is False under a causal mask, so transformers attends both ways in some "
                "batches and not in others; set is_causal in the config"
            )
        is_derived = given is not None and all(tensor is not given for tensor, _ in self._masks)
        if self._asks_module and self._makes_masks and is_derived:
            raise RefusalError(
                "it makes its own mask from transformers', which only eager attention always "
                'gets; load the model with attn_implementation="eager"'
            )
        if given is None:
            mask = Mask(self._asks_module and bool(is_causal))
        if mask is None:  # It was made for that function.
            return chosen(module, *args[:3], given, *args[4:], **keywords)
        query, key, value = args[:3]
        scale = keywords.get("scaling") or query.size(-1) ** -0.5
        attention = Attention(mask, scale, keywords.get("softcap") or 0.0)
        settings = {name: each for name, each in keywords.items() if name not in _PASSED_ON}
        shapes = [(each.size(1), each.size(-1)) for each in (query, key, value)]
        is_plain = len(args) <= 4 and not any(map(torch.is_tensor, settings.values()))
        if is_plain and aside(lambda: _agree(attention, eager, module, shapes, settings)):
            shape, dtype = like(query)
            (output,) = mark(attention, args[:3], [((*shape[:-1], value.size(-1)), dtype)])
            return output.transpose(1, 2).contiguous(), None
        return eager(module, *args[:3], self.mark_mask(mask, query.dtype), *args[4:], **keywords)


def _recognize_mask(function: Callable[..., Any]) -> Mask | None:
    zero, keys = torch.zeros((), dtype=torch.long), torch.arange(_ROWS[-1] + 1, dtype=torch.int32)
    queries = torch.tensor(_ROWS, dtype=torch.int32)[:, None]
    try:
        allowed = function(zero, zero, queries, keys[None]).expand(len(_ROWS), len(keys))
        if type(allowed) is not torch.Tensor:
            return None
    except Exception:  # It holds tensors of the trace.
        return None
    seen = int(allowed[-1].sum())
    mask = Mask(not allowed[0, 1], seen % len(keys))
    return mask if torch.equal(allowed, mask.allows(queries, keys)) else None


def _agree(attention: Attention, eager: Any, module: Any, shapes: Any, settings: Any) -> bool:
    """Scores of several sizes show a cap or a clamp. A parameter, such as a sink, is a fake tensor
    here, so a function that reads one fails."""
    generator, tokens = torch.Generator().manual_seed(0), 9
    mask = attention.mask(tokens, torch.float32, torch.device("cpu"))
    for size in (1, 4, 32):
        operands = [
            torch.randn(1, heads, tokens, dim, generator=generator) for heads, dim in shapes
        ]
        operands[0] *= size / (attention.scale * shapes[0][1] ** 0.5)
        try:
            output = eager(module, *operands, mask, **settings)[0].transpose(1, 2)
            if type(output) is not torch.Tensor or not is_close(output, attention(*operands)):
                return False
        except Exception:
            return False
    return True
