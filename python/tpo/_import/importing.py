"""Traces a model, lowers it, and hands what the compiler has no kernel for back to PyTorch."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import itertools
import math
import re
import threading
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from tpo import _cache, compiler
from tpo._import.lower.lowering import Context, Piece, is_source, lower_piece
from tpo._import.modules import own_dtype
from tpo._import.nodes import LAST_HIDDEN_STATE, Boundary, Node, Place, Unknown, ancestors
from tpo._import.program import Program, Step, write_stretch
from tpo._import.survey import Survey
from tpo._import.trace.recorder import aside
from tpo._import.trace.tracing import Subject, Trace, trace
from tpo.compiler import Graph
from tpo.custom_call import register_target
from tpo.errors import ArgumentError, CompileError

_PROGRAMS_KEPT = 32
_PATIENCE_S = 60
_LOCATED_ERROR = re.compile(r"^(.*):(\d+):0: error: in '(.*?)': ", re.MULTILINE)

#: Each with the objects whose ids are in its key.
_programs: OrderedDict[object, tuple[Program, object]] = OrderedDict()
_serials = itertools.count()
_lock = threading.Lock()


class EntangledError(CompileError):
    """More than one activation passes between the blocks, so no plan can be cut there."""


def import_program(
    subject: Subject, identity: object, ranks: int, conclude: Callable[[Trace], Any]
) -> Program:
    """`identity` tells the subject from any other. `conclude` gives `Program.findings`."""
    program = _find_program(subject, identity, ranks, conclude)
    if program.reads_grad_mode and not torch.is_grad_enabled():
        return _find_program(
            dataclasses.replace(subject, has_gradients=False), identity, ranks, conclude
        )
    return program


def _find_program(
    subject: Subject, identity: object, ranks: int, conclude: Callable[[Trace], Any]
) -> Program:
    unknown, inputs = subject.survey.unknown, list(subject.inputs.items())
    text = repr([identity, inputs, subject.has_gradients, ranks, _digest_own_code()])
    key = text, *map(id, unknown)
    made: list[Program] = []

    def make() -> bytes:
        # All ranks must give their custom calls the same names.
        name = hashlib.sha256(f"{text}{unknown and next(_serials)}".encode()).hexdigest()[:16]
        # With no GPU, PyTorch 2.11 keeps a pointer into the first thread that uses fake tensors.
        with FakeTensorMode():
            pass
        made.append(aside(lambda: _import(subject, name, ranks, conclude)))
        return made[0].to_bytes()

    with _lock:
        if key not in _programs:
            stored = compiler.fingerprint(Graph(text), {})
            # The user's own code may read anything, such as a file or the environment.
            is_stored = subject.survey.is_stock and not unknown
            content = _cache.cached(stored, make, _PATIENCE_S) if is_stored else b""
            if content and not made:
                made.append(Program.from_bytes(content))
            elif not made:
                make()
            _programs[key] = made[0], unknown
            if len(_programs) > _PROGRAMS_KEPT:
                _programs.popitem(last=False)
        _programs.move_to_end(key)
        return _programs[key][0]


@functools.cache
def _digest_own_code() -> str:
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(each.read_bytes() for each in sources)).hexdigest()


def _import(subject: Subject, name: str, ranks: int, conclude: Callable[[Trace], Any]) -> Program:
    traced, survey = trace(subject), subject.survey
    if not survey.is_current() and Survey(subject.model, survey.scope).digest != survey.digest:
        raise ArgumentError(
            f"the code of {subject.name('')} changes an object outside it, which a plan would not "
            "repeat; do that in a hook on the whole model"
        )
    results, steps, head_steps = _cut(traced.outputs[0])
    opaque: set[Place] = set()
    context = Context(name, ranks, own_dtype(subject.model), opaque, {}, {})
    while True:
        pieces = tuple(lower_piece(result, block, context) for result, block in results)
        for piece, (_, block) in zip(pieces, results, strict=True):
            if block is not None:
                _require_sharded(piece)
        program = Program(
            pieces,
            steps,
            traced.dropout,
            traced.longest,
            traced.is_numbered,
            traced.reads_grad_mode,
            head_steps,
            None,
        )
        if not (places := _find_unfit(program, context)):
            break
        opaque |= places
    program = dataclasses.replace(program, findings=conclude(traced))
    for call in (each for piece in pieces for each in piece.calls):
        register_target(call.target, call)
    return program


def _cut(result: Node) -> tuple[list[tuple[Node, str | None]], tuple[Step, ...], int]:
    """Each piece's result and block, the order in which pieces run, and `Program.head_steps`."""
    results: list[tuple[Node, str | None]] = []
    order: list[tuple[Node | str, str | None]] = []
    numbers: dict[Node | str, int] = {}
    block, head_steps = None, 0
    while True:
        nodes = ancestors(result, lambda each: is_source(each) or each.is_token_lookup)
        sources = list(filter(is_source, nodes))
        edge = sources[0].op if sources else None
        is_entry = isinstance(edge, Boundary) and edge.is_entry
        count = len(sources) + any(each.is_token_lookup for each in nodes)
        if count != 1 or isinstance(edge, Unknown) or is_entry != (block is not None):
            raise EntangledError(
                f"{result.place} reads {count} activations from outside its block; pass just one"
            )
        if len(nodes) > 1 or not sources:
            numbers[result] = numbers[block or result] = len(results)
            results.append((result, block))
            order.append((result, block))
        if not isinstance(edge, Boundary):
            break
        if edge.block == LAST_HIDDEN_STATE:
            head_steps = head_steps or len(order)
        block, result = None if edge.is_entry else edge.block, sources[0].inputs[0]
        if edge.like is not None:
            order.append((edge.like, block))
            block, result = None, result.inputs[0]
    steps = [Step(numbers[each], block) for each, block in reversed(order) if each in numbers]
    if not steps:
        raise CompileError(f"{result.place} computes nothing from its input")
    return results, tuple(steps), head_steps


def _require_sharded(piece: Piece) -> None:
    """Experts of another kind than tpo's are such a case."""
    total = sum(math.prod(each.shape) for each in piece.weights)
    for call in piece.calls:
        held = [each for each in call.code.parameters if sum(e > 8 for e in each.row_shape) > 1]
        if 2 * sum(math.prod(each.row_shape) for each in held) > total:
            raise CompileError(
                f"{call.place} uses most of its block's weights in operators that tpo cannot split "
                f"({', '.join(call.operators)}); write them as linears. Of experts, only those "
                "with a softmax router and gated MLPs run, as in Mixtral"
            )


def _find_unfit(program: Program, context: Context) -> set[Place]:
    """The lines that the compiler objects to, in one step of each piece."""
    steps = sorted({each.piece: each for each in program.steps}.values(), key=program.steps.index)
    graph = write_stretch(program, steps, "model").graph
    graph = Graph(f"!element = f32 {graph.text}", graph.name)
    try:
        compiler.compile(graph, tp=context.ranks, max_tokens=16, strategy="serial")
    except CompileError as error:
        found = _LOCATED_ERROR.findall(str(error))
        places = {Place(module, file, int(line)) for file, line, module in found}
        if any(context.attentions.get(each, 0) % context.ranks for each in places):
            raise
        if places and places <= set(context.opaque):
            # A call needs whole features, which `tpo.attention` does not take or give.
            places = set(context.attentions)
        if not (places := places - set(context.opaque)):
            raise
        return places
    return set()
