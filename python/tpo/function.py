"""A model or a graph as one differentiable PyTorch operator."""

from __future__ import annotations

import hashlib
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tpo import compiler
from tpo._memory import dtype_name
from tpo._ordering import keep_in_order
from tpo._variant import Variant
from tpo.compiler import Graph, Model, Option
from tpo.errors import ArgumentError
from tpo.group import Group
from tpo.plan import Plan

_TRAINING_OPTIONS = ("recompute", "regather", "deterministic", "no_dropout", "no_loss")
_DERIVED_OPTIONS = ("tp", "mode", "dtype", "freeze")
#: Ranks check each launch against each other on the host, which a replay would skip.
_TAGS = (torch.Tag.cudagraph_unsafe,)

_functions: weakref.WeakValueDictionary[str, Function] = weakref.WeakValueDictionary()


class Function:
    """Runs `model` on `group`, with a plan for each element type and each set of frozen weights.

    Plans are compiled when they are first needed. A `Graph` writes its element type as `!element`.
    `names` lists the model's parameters, in the order in which calls pass them. Make one with
    `Function.of`, so that equal layers share their plans and kernels.
    """

    def __init__(
        self, key: str, model: Model, group: Group, names: Sequence[str], options: dict[str, Option]
    ) -> None:
        self.key, self.model, self.group = key, model, group
        self.names, self.options = tuple(names), options
        #: The type of the latest call, and whether it trained.
        self.latest: tuple[torch.dtype, bool] | None = None
        self._variants: dict[tuple[torch.dtype, str | None], Variant] = {}

    @classmethod
    def of(cls, model: Model, group: Group, names: Sequence[str], **options: Option) -> Function:
        """`options` are those of `tpo.compile`."""
        # torch.compile caches its code by the key, so all that decides a shape is in it.
        identity = (
            compiler.fingerprint(model, options),
            list(names),
            group.rank,
            group.size,
            group.gpu_name,
        )
        key = f"{group.serial}:{hashlib.sha256(repr(identity).encode()).hexdigest()[:24]}"
        if key not in _functions:
            # Kept as long as the group, lest ranks differ in what the garbage collector has left.
            group.keep(function := cls(key, model, group, names, options))
            _functions[key] = function
        return _functions[key]

    def __deepcopy__(self, _: dict[int, Any]) -> Function:
        return self

    def __call__(
        self,
        inputs: Sequence[torch.Tensor],
        parameters: Sequence[torch.Tensor],
        dtype: torch.dtype,
        shards: Sequence[int],
        lengths: Sequence[int] = (),
        always_trains: bool = False,
    ) -> list[torch.Tensor]:
        """Computes in `dtype`, to which it converts the parameters. No lengths mean one sequence.

        With `always_trains` it runs a training plan, such as for its loss, even with no gradients.
        """
        learns = any(each.requires_grad for each in [*inputs, *parameters])
        trained = None
        if always_trains or (learns and torch.is_grad_enabled()):
            trained = trained_mask(parameters) if learns else "1" * len(parameters)
        call = self.key, dtype, trained, list(shards), list(lengths)
        results: Sequence[torch.Tensor]
        if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
            results = torch.ops.tpo.forward(*call, list(inputs), list(parameters))
        elif trained is None:
            with torch.no_grad():
                results = _run_forward(*call, list(inputs), list(parameters))
        else:
            results = _Eager.apply(call, len(inputs), *inputs, *parameters)  # type: ignore[no-untyped-call]
        return list(results[:-1])

    def variant(self, dtype: torch.dtype, trained: str | None) -> Variant:
        """`trained` is a `trained_mask`, or None for inference."""
        if (dtype, trained) not in self._variants:
            options = dict(self.options)
            if trained is not None and "0" in trained:
                pairs = zip(self.names, trained, strict=True)
                frozen = [re.escape(name) for name, digit in pairs if digit == "0"]
                options["freeze"] = f"^({'|'.join(frozen)})$"
            plan = compile_for(self.model, self.group, dtype, trained is not None, options)
            self._variants[dtype, trained] = Variant(plan, self.group, self.names)
        return self._variants[dtype, trained]


def trained_mask(parameters: Sequence[torch.Tensor]) -> str:
    """A digit for each parameter: 1 if it needs a gradient."""
    return "".join(["1" if each.requires_grad else "0" for each in parameters])


def check_options(options: Mapping[str, Option]) -> None:
    for name in _DERIVED_OPTIONS:
        if name in options:
            raise ArgumentError(f"{name} follows from the group and the tensors; leave it out")


def compile_for(
    model: Model, group: Group, dtype: torch.dtype, is_training: bool, options: Mapping[str, Option]
) -> Plan:
    chosen = {
        name: value
        for name, value in options.items()
        if is_training or name not in _TRAINING_OPTIONS
    }
    if isinstance(model, Graph):
        model = Graph(f"!element = {dtype_name(dtype)} {model.text}", model.name)
    else:
        chosen["dtype"] = dtype_name(dtype)
    chosen.setdefault("gpu", group.gpu_name)
    return compiler.compile(model, tp=group.size, mode="train" if is_training else None, **chosen)


def _find(key: str) -> Function:
    if (function := _functions.get(key)) is None:
        raise ArgumentError("the group of this call is gone; keep it until the backward pass")
    return function


def _run_forward(
    key: str,
    dtype: torch.dtype,
    trained: str | None,
    shards: list[int],
    lengths: list[int],
    inputs: list[torch.Tensor],
    parameters: list[torch.Tensor],
) -> list[torch.Tensor]:
    """The plan's outputs, and then the bytes that it saved."""
    function = _find(key)
    function.latest = dtype, trained is not None
    return function.variant(dtype, trained).forward(shards, lengths, inputs, parameters)


def _run_backward(
    key: str,
    dtype: torch.dtype,
    trained: str,
    shards: list[int],
    lengths: list[int],
    kept: list[torch.Tensor],
    parameters: list[torch.Tensor],
    gradients: list[torch.Tensor],
) -> list[torch.Tensor]:
    """The gradients of the plan's inputs, and then those of its stacked weights."""
    return _find(key).variant(dtype, trained).backward(shards, lengths, kept, parameters, gradients)


_forward = torch.library.custom_op("tpo::forward", _run_forward, mutates_args=(), tags=_TAGS)
_backward = torch.library.custom_op("tpo::backward", _run_backward, mutates_args=(), tags=_TAGS)


@_forward.register_fake
def _fake_forward(
    key: str, dtype: torch.dtype, trained: str | None, shards: list[int], *_: Any
) -> list[torch.Tensor]:
    for operator in (torch.ops.tpo.forward, torch.ops.tpo.backward):
        keep_in_order(operator.default)
    return _find(key).variant(dtype, trained).allocate_forward(shards)


@_backward.register_fake
def _fake_backward(
    key: str, dtype: torch.dtype, trained: str, shards: list[int], *rest: Any
) -> list[torch.Tensor]:
    _lengths, _kept, parameters, _gradients = rest
    return _find(key).variant(dtype, trained).allocate_backward(shards, parameters)


def _set_up_context(ctx: Any, inputs: tuple[Any, ...], output: list[torch.Tensor]) -> None:
    key, dtype, trained, shards, lengths, activations, parameters = inputs
    if trained is None:
        raise ArgumentError("an inference plan has no gradient; say which parameters are trained")
    ctx.call = key, dtype, trained, shards, lengths
    ctx.variant = variant = _find(key).variant(dtype, trained)
    ctx.vectors = [parameter.dim() == 1 for parameter in parameters]
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(
        *(each for index, each in enumerate(output) if index not in variant.graded_outputs)
    )
    ctx.save_for_backward(*parameters, *variant.select_kept(activations, output))


def _differentiate(
    ctx: Any, gradients: Sequence[torch.Tensor | None], run: Callable[..., Any] = _backward
) -> tuple[Any, ...]:
    if torch.is_grad_enabled() and not torch._C._len_torch_dispatch_stack():
        raise ArgumentError("tpo has no second derivatives; leave out create_graph")
    variant: Variant = ctx.variant
    shards, lengths = ctx.call[3:]
    saved, count = list(ctx.saved_tensors), len(ctx.vectors)
    given = variant.complete_gradients(shards, gradients)
    results = run(*ctx.call, saved[count:], saved[:count], given)
    of_inputs, of_parameters = variant.split_gradients(results, ctx.vectors)
    # PyTorch takes an empty list for a list of tensors, and wants one back.
    return None, None, None, None, None if lengths else [], of_inputs, of_parameters


_forward.register_autograd(_differentiate, setup_context=_set_up_context)


class _Eager(torch.autograd.Function):
    """The operators without the dispatcher, which would double their time on the host."""

    @staticmethod
    def forward(ctx: Any, call: Any, count: int, *tensors: torch.Tensor) -> tuple[Any, ...]:
        arguments: tuple[Any, ...] = (*call, list(tensors[:count]), list(tensors[count:]))
        results = _run_forward(*arguments)
        _set_up_context(ctx, arguments, results)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[Any, ...]:
        *_, of_inputs, of_parameters = _differentiate(ctx, gradients, _run_backward)
        return None, None, *of_inputs, *of_parameters
