"""Shortens autograd's hand-over of a fresh gradient to its parameter.

Autograd detaches each one. For a DTensor that takes the whole dispatcher, which for a small model
is a tenth of a step.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch.distributed.tensor import DTensor

_DETACH = torch.ops.aten.detach.default
_handlers: Any = DTensor._op_dispatcher._custom_op_handlers
#: The ids of the slices that are on their way. A reference would make autograd copy them.
_expected: set[int] = set()


def expect(gradients: Iterable[object]) -> None:
    _expected.clear()
    _expected.update([id(each._local_tensor) for each in gradients if isinstance(each, DTensor)])
    _handlers.setdefault(_DETACH, _detach)


def _detach(operator: Any, arguments: Any, _keywords: Any) -> Any:
    (tensor,) = arguments
    local = tensor._local_tensor
    if id(local) in _expected and type(local) is torch.Tensor and not local.requires_grad:
        return DTensor.__new__(DTensor, local, tensor._spec, requires_grad=False)
    _handlers.pop(_DETACH, None)  # Any other tensor goes the usual way, and ends the shortcut.
    return operator(tensor)
