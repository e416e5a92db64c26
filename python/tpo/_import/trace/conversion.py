"""Turns an exported program into nodes, in which nothing is written in place."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.fx.node import map_arg

from tpo._import.nodes import Input, Node, Parameter, Place, Shape, size_of
from tpo._import.trace import markers
from tpo._import.trace.leaves import Leaf
from tpo._import.trace.recorder import Recorder, RefusalError, Site, UntraceableError

aten = torch.ops.aten
_CPU = torch.device("cpu")
#: Where the body's operands start among the arguments. The recorder has noted the mode.
_SCOPES = {"wrap_with_set_grad_enabled": 2, "wrap_with_autocast": 5}
_DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
#: They read only the shape or the type of a tensor, and must not seem to depend on its values.
_FILLS = {"zeros_like": 0, "ones_like": 1, "new_zeros": 0, "new_ones": 1}
_FILLS |= {"empty_like": 0, "new_empty": 0}
_WRITES_STATE = (
    "it writes to a weight or a buffer, which a plan would not; keep that outside the blocks"
)
_RESHAPES = ("view", "_unsafe_view", "view_as", "reshape_as")


class WriteThroughViewError(Exception):
    """Only PyTorch's functionalization can remove it."""


@dataclass(frozen=True, eq=False)
class Constant:
    value: torch.Tensor
    _copies: dict[object, torch.Tensor] = field(default_factory=dict)

    def __call__(self, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        if (dtype, device) not in self._copies:
            with torch.inference_mode(False):
                self._copies[dtype, device] = self.value.to(device, dtype)
        return self._copies[dtype, device]


class Conversion:
    def __init__(
        self, program: ExportedProgram, recorder: Recorder, inputs: Sequence[Input]
    ) -> None:
        self._recorder, self._symbol = recorder, None
        self._site = Site(Place("", "unknown", 0), ())
        placeholders = program.graph.find_nodes(op="placeholder")
        example = placeholders[-len(inputs)].meta["val"]
        self._symbol = next(e.node.expr for e in example.shape if isinstance(e, torch.SymInt))
        #: The lengths for which the trace holds.
        self.range = program.range_constraints[self._symbol]
        remaining, operands = iter(inputs), []
        for placeholder, spec in zip(
            placeholders, program.graph_signature.input_specs, strict=True
        ):
            if spec.target is None:
                operands.append(self._make(placeholder, next(remaining)))
            else:
                value = program.constants[spec.target].detach().cpu().clone()
                operands.append(self._make(placeholder, Constant(value), value.dtype, _CPU))
        self.outputs = self._convert(program.graph_module, operands)
        if len(self.outputs) > len(program.graph_signature.user_outputs):
            raise RefusalError(_WRITES_STATE)

    def _convert(self, module: fx.GraphModule, operands: Sequence[Any]) -> list[Any]:
        values: dict[fx.Node, Any] = {}
        remaining = iter(operands)
        for node in module.graph.nodes:
            if (number := node.meta.get("custom", {}).get("site")) is not None:
                self._site = self._recorder.sites[number]
            if node.op == "placeholder":
                values[node] = next(remaining)
            elif node.op == "get_attr":
                values[node] = getattr(module, node.target)
            elif node.op == "call_function":
                values[node] = self._convert_call(node, values)
        results: Any = map_arg(module.graph.output_node().args[0], values.__getitem__)
        return list(results)

    def _convert_call(self, node: fx.Node, values: Mapping[fx.Node, Any]) -> Any:
        target: Any = node.target
        arguments: Any = map_arg((node.args, node.kwargs), values.__getitem__)
        args, kwargs = arguments
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt) and (size := size_of(value, self._symbol)) is not None:
            return size
        if target is operator.getitem and isinstance(args[0], list):
            return args[0][args[1]]
        if target is torch.ops.tpo.marker.default:
            return self._convert_marker(markers.table[args[2]], args[0], value)
        if isinstance(target, torch._ops.HigherOrderOperator):
            if (start := _SCOPES.get(target.name())) is None:
                raise UntraceableError(f"it uses {target.name()}", self._site)
            return self._convert(args[start - 1], args[start:])
        if not isinstance(target, torch._ops.OpOverload):
            return self._make(node, target, *args, **kwargs)
        if target is aten.detach_.default:
            target = aten.detach.default
        if target._schema.is_mutable:
            target = self._out_of_place(node, values)
        return self._simplify(node, self._make(node, target, *args, **kwargs))

    def _convert_marker(self, marker: markers.Marker, operands: Any, values: Any) -> list[Node]:
        arguments = *operands, *marker.extras
        if isinstance(marker.op, Leaf):
            call = self._node(None, marker.op, arguments, {})
            return [self._node(e, operator.getitem, (call, i), {}) for i, e in enumerate(values)]
        ops = marker.op if isinstance(marker.op, list) else [marker.op]
        return [self._node(e, op, arguments, {}) for op, e in zip(ops, values, strict=True)]

    def _simplify(self, source: fx.Node, node: Node) -> Node:
        name, named, shape = node.name, node.named, node.shape
        if name in _DROPOUTS:
            self._note_dropout(named["p"] * named["train"])
            return node.inputs[0]
        if name == "scaled_dot_product_attention":
            self._note_dropout(named["dropout_p"])
            return self._make(source, node.op, **named | {"dropout_p": 0.0})
        if name == "type_as" or node.op is aten.to.other:
            return self._make(source, aten.to.dtype, node.args[0], node.dtype)
        if shape is None or None in shape:
            return node
        if name in _FILLS or name in ("full_like", "new_full"):
            fill = _FILLS.get(name, named.get("fill_value"))
            return self._make(source, aten.full.default, shape, fill, dtype=node.dtype, device=_CPU)
        if name == "copy":  # Functionalization makes these, which have no derivative.
            cast = self._make(source.all_input_nodes[-1], aten.to.dtype, node.args[1], node.dtype)
            cast.dtype = node.dtype
            return self._make(source, aten.expand.default, cast, shape)
        if name == "expand_as":
            return self._make(source, aten.expand.default, node.args[0], shape)
        if name in _RESHAPES and node.op is not aten.view.dtype:  # Strides may differ in a call.
            return self._make(source, aten.reshape.default, node.args[0], shape)
        return node

    def _note_dropout(self, rate: float) -> None:
        self._recorder.note_dropout(rate, self._site)

    def _out_of_place(self, node: fx.Node, values: Mapping[fx.Node, Any]) -> Any:
        """Later code reads the node in place of its operand, so only other views can go stale."""
        target: Any = node.target
        base: Any = node.args[0]
        while _is_alias(base):
            base = base.args[0]
        pending, is_stale = [base], False
        while pending:
            users = [each for each in pending.pop().users if each is not node]
            is_stale |= any(each > node for each in users)
            pending += filter(_is_alias, users)
        packet = getattr(aten, target._opname.removesuffix("_"), None)
        pure = getattr(packet, target._overloadname, None)
        operands = [e.meta["val"] for e in node.all_input_nodes if torch.is_tensor(e.meta["val"])]
        is_plain = pure is not None and not pure._schema.is_mutable
        # In place, the result keeps the first operand's type.
        is_plain &= all(e.dtype in (operands[0].dtype, torch.bool) for e in operands)
        if isinstance(getattr(values[base], "op", None), Constant | Parameter):
            raise RefusalError(_WRITES_STATE, self._site)
        if is_stale or not is_plain:
            raise WriteThroughViewError
        return pure

    def _make(self, source: fx.Node, op: Any, /, *args: Any, **kwargs: Any) -> Node:
        return self._node(source.meta.get("val"), op, args, kwargs)

    def _node(self, value: Any, op: Any, args: Any, kwargs: Any) -> Node:
        shape: Shape | None = None
        if is_tensor := isinstance(value, torch.Tensor):
            shape = tuple(size_of(each, self._symbol) for each in value.shape)
        dtype, site = value.dtype if is_tensor else None, self._site
        return Node(op, tuple(args), dict(kwargs), site.place, shape, dtype, site.is_detached)


def _is_alias(node: fx.Node) -> bool:
    """Whether its result may share its first operand's memory."""
    target: Any = node.target
    if target is operator.getitem:
        return _is_alias(node.all_input_nodes[0])
    if not isinstance(target, torch._ops.OpOverload) or target is aten.lift_fresh_copy.default:
        return False
    is_view = any(each.alias_info is not None for each in target._schema.returns)
    return is_view or target._opname in (*_DROPOUTS, "type_as")
