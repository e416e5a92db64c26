"""A model or a graph as one differentiable PyTorch operator."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, cast

import torch
from torch.distributed.tensor import DTensor

from tpo import compiler
from tpo._operators.cache import Names, VariantCache, caches
from tpo._operators.ops import (
    Eager,
    run_forward,
)
from tpo._sharding.agreement import make_tag
from tpo._sharding.slices import locals_of
from tpo.compiler import Model, Option
from tpo.group import Group
from tpo.plan import Plan


class Function(VariantCache):
    """Runs `model` on `group`, with a plan for each element type and each set of frozen weights.

    Plans are compiled when they are first needed, and the latest few are kept. A `Graph` writes its
    element type as `!element`. `names` lists the model's parameters, in the order in which calls
    pass them: as this rank's slices, or as DTensors if `names` maps each to its `Layout`. Make one
    with `Function.of`, so that equal layers share their plans and kernels.
    """

    def __init__(
        self, key: str, model: Model, group: Group, names: Names, options: dict[str, Option]
    ) -> None:
        super().__init__(key, model, group, names, options)
        self._no_tag = make_tag(0)

    @classmethod
    def of(cls, model: Model, group: Group, names: Names, **options: Option) -> Function:
        """`options` are those of `tpo.compile`."""
        # torch.compile caches its code by the key, so all that decides a shape is in it.
        identity = (
            compiler.fingerprint(model, options),
            list(names.items() if isinstance(names, Mapping) else names),
            group.rank,
            group.size,
            group.gpu_name,
            group.links,
        )
        key = f"{group.serial}:{hashlib.sha256(repr(identity).encode()).hexdigest()[:24]}"
        if key not in caches:
            # Kept as long as the group, lest ranks differ in what the garbage collector has left.
            group.keep(function := cls(key, model, group, names, options))
            caches[key] = function
        return cast(Function, caches[key])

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
        tag: torch.Tensor | None = None,
    ) -> list[torch.Tensor]:
        """Computes in `dtype`, and converts each parameter to the type that the plan gives it.

        No lengths mean one sequence.

        With `always_trains` it runs a training plan, such as for its loss, even with no gradients.
        Ranks compare `tag`, which is from `make_tag`.
        """
        trained = choose_trained(inputs, parameters, always_trains)
        tag = self._no_tag if tag is None else tag
        call = self.key, dtype, trained, list(shards), list(lengths), tag
        results: Sequence[torch.Tensor]
        if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
            local = [each.to_local() if isinstance(each, DTensor) else each for each in parameters]
            results = torch.ops.tpo.forward(*call, list(inputs), local)
        elif trained is None:
            with torch.no_grad():
                results = run_forward(*call, list(inputs), locals_of(parameters))
        else:
            results = Eager.apply(call, len(inputs), *inputs, *parameters)  # type: ignore[no-untyped-call]
        return list(results[:-2])

    def current_plan(self, parameters: Sequence[torch.Tensor], dtype: torch.dtype) -> Plan:
        """That of the latest call, or before one, that of a call in `dtype`."""
        dtype, is_training = self.latest or (dtype, any(each.requires_grad for each in parameters))
        return self.variant(dtype, trained_mask(parameters) if is_training else None).plan


def choose_trained(
    inputs: Sequence[torch.Tensor], parameters: Sequence[torch.Tensor], always_trains: bool
) -> str | None:
    """The `trained_mask` of the plan for a call, or None for an inference plan."""
    mask = trained_mask(parameters)
    learns = "1" in mask or any(each.requires_grad for each in inputs)
    if always_trains or (learns and torch.is_grad_enabled()):
        return mask if learns else "1" * len(mask)
    return None


def trained_mask(parameters: Sequence[torch.Tensor]) -> str:
    """A digit for each parameter: 1 if it needs a gradient."""
    return "".join(["1" if each.requires_grad else "0" for each in parameters])
