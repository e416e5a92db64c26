"""The variants of one model on one group, and the key by which an operator finds them."""

from __future__ import annotations

import re
import weakref
from collections import Counter, OrderedDict
from collections.abc import Mapping, Sequence

import torch

from tpo._operators.compiling import compile_for
from tpo._operators.variant import Variant
from tpo._sharding.layout import Layout
from tpo.compiler import Model, Option
from tpo.errors import ArgumentError
from tpo.executable import Executable
from tpo.group import Group

Names = Sequence[str] | Mapping[str, Layout]

_VARIANTS_KEPT = 8

#: An operator takes no Python object, so it is given a key of this table.
caches: weakref.WeakValueDictionary[str, VariantCache] = weakref.WeakValueDictionary()


class VariantCache:
    """A variant for each element type and each set of frozen weights. The latest few are kept."""

    def __init__(
        self, key: str, model: Model, group: Group, names: Names, options: dict[str, Option]
    ) -> None:
        self.key, self.model, self.group = key, model, group
        self.names, self.options = tuple(names), options
        self.layouts = dict(names) if isinstance(names, Mapping) else None
        #: The type of the latest call, and whether it trained.
        self.latest: tuple[torch.dtype, bool] | None = None
        #: By caller: calls that this rank has refused since its last launch.
        self.refusals: Counter[int] = Counter()
        self._variants: OrderedDict[tuple[torch.dtype, str | None], Variant] = OrderedDict()

    def variant(self, dtype: torch.dtype, trained: str | None) -> Variant:
        """`trained` is a `trained_mask`, or None for inference."""
        key = dtype, trained
        if key not in self._variants:
            options = dict(self.options)
            if trained is not None and "0" in trained:
                frozen = [
                    re.escape(part)
                    for name, digit in zip(self.names, trained, strict=True)
                    for part in (self.layouts[name].parts if self.layouts else [name])
                    if digit == "0"
                ]
                options["freeze"] = f"^({'|'.join(frozen)})$"
            plan = compile_for(self.model, self.group, dtype, trained is not None, options)
            self._variants[key] = Variant(plan, self.group, self.names, self.layouts)
            if len(self._variants) > _VARIANTS_KEPT:
                Executable.release(self._variants.popitem(last=False)[1].plan, self.group)
        self._variants.move_to_end(key)
        return self._variants[key]


def find_cache(key: str) -> VariantCache:
    if (cache := caches.get(key)) is None:
        raise ArgumentError("the group of this call is gone; keep it until the backward pass")
    return cache
