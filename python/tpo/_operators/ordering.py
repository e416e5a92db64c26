"""Keeps Inductor from reordering or dropping tpo's operators.

It orders independent operators by their sizes, and each rank compiles for sizes of its own. Ranks
that then ran two like layers in different orders would mix their rows. PyTorch's ordered effects
would prevent that, but an operator that has one cannot be recomputed, so checkpointing fails.

It also drops an operator whose results are empty, though the other ranks still wait for it.
"""

import functools
import weakref
from typing import Any

from torch.utils._python_dispatch import _disable_current_modes

#: For each graph that is being lowered, the buffer of its latest operator.
_latest: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


@functools.cache
def keep_in_order(operator: Any) -> None:
    """Call it while tracing, so that eager code never pays for importing Inductor."""
    with _disable_current_modes():
        from torch._inductor import ir, lowering
        from torch._inductor.virtualized import V

    inductor: Any = lowering
    call = inductor.fallback_handler(operator)

    def lower(*arguments: Any) -> Any:
        graph, known = V.graph, len(V.graph.operations)
        results = call(*arguments)
        (kernel,) = (
            each
            for each in graph.operations[known:]
            if isinstance(each, ir.FallbackKernel) and each.op_overload is operator
        )
        kernel.has_side_effects = lambda: True  # type: ignore[method-assign]
        if graph in _latest:
            graph.additional_buffer_deps[kernel.get_operation_name()].add(_latest[graph])
        _latest[graph] = kernel.get_name()
        return results

    inductor.register_lowering(operator, type_promotion_kind=None)(lower)
