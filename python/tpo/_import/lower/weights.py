"""Finds the parameter behind an operand."""

from __future__ import annotations

import math

from tpo._import.lower.ir import UnfitError, Weight
from tpo._import.lower.rows import CASTS, RESHAPES
from tpo._import.nodes import Node, Parameter

_FLOAT_BYTES = 4


def keeps_values(node: Node, own_type: object) -> bool:
    """Whether it is a cast that a plan may leave out. One to a narrower type rounds on purpose."""
    if node.name not in CASTS or node.is_detached or node.dtype is None:
        return False
    is_wide = node.dtype.is_floating_point and node.dtype.itemsize >= _FLOAT_BYTES
    return is_wide or node.dtype in (own_type, node.inputs[0].dtype)


class Weights:
    def __init__(self, block: str | None, own_type: object) -> None:
        self._block, self._own_type = block, own_type

    def source(self, parameter: Node) -> str:
        """A name within the block starts with a point."""
        name: str = parameter.op.name
        is_inside = self._block is not None and name.startswith(f"{self._block}.")
        return name.removeprefix(self._block or "") if is_inside else name

    def whole(self, parameter: Node) -> Weight:
        """A plan takes only matrices and vectors."""
        shape = parameter.row_shape
        shape = shape if len(shape) == 2 and min(shape) > 1 else (math.prod(shape),)
        return Weight(self.source(parameter), shape, shape[0])

    def vector(self, node: object) -> Weight:
        if not isinstance(node, Node) or node.row_shape[-1:] != (math.prod(node.row_shape),):
            raise UnfitError
        while not node.is_detached and (node.name in RESHAPES or self._is_cast(node)):
            node = node.inputs[0]
        if not isinstance(node.op, Parameter) or len((weight := self.whole(node)).shape) != 1:
            raise UnfitError
        return weight

    def matrix(self, node: Node, is_transposed: bool = False) -> Weight:
        """As a linear takes it, outputs by inputs. `is_transposed` says that `node` is not."""
        while not isinstance(node.op, Parameter):
            turns = node.name in ("t", "numpy_T", "mT")
            turns |= node.name == "transpose" and (node.args[1] - node.args[2]) % 2 == 1
            turns |= node.name == "permute" and node.args[1][0] % 2 == 1
            if node.is_detached or not (turns or self._is_cast(node)):
                raise UnfitError
            node, is_transposed = node.inputs[0], is_transposed ^ turns
        if len(node.row_shape) != 2:
            raise UnfitError
        shape = node.row_shape[:: -1 if is_transposed else 1]
        return Weight(self.source(node), shape, shape[0], 0, is_transposed)

    def stacked(self, node: Node) -> Weight:
        """A matrix for each expert, one above the other."""
        if not isinstance(node.op, Parameter):
            raise UnfitError
        experts, rows, columns = node.row_shape
        return Weight(self.source(node), (experts * rows, columns), experts * rows)

    def _is_cast(self, node: Node) -> bool:
        return keeps_values(node, self._own_type)
