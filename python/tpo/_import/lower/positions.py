"""Recognizes what a model computes from its tokens' positions alone: sinusoids, and lookups."""

from __future__ import annotations

import functools
import math
import operator
from dataclasses import dataclass

import torch

from tpo._import.lower.ir import UnfitError, Value, real
from tpo._import.lower.rows import CASTS, SPLITS, VIEWS, Rows, broadcast
from tpo._import.nodes import Node, Reads, Run, ancestors

#: None of these bends at some far position, so a short sequence shows what they compute.
_SMOOTH = CASTS | VIEWS | SPLITS | {"arange", "full", "ones", "zeros", "add", "sub", "mul", "div"}
_SMOOTH |= {"neg", "matmul", "mm", "bmm", "outer", "einsum", "copy", "detach", "cumsum"}
_SMOOTH |= {"slice_scatter", "select_scatter"}
_PROBE = Run(67)


@dataclass(frozen=True)
class _Wave:
    function: str
    amplitude: float
    #: In the node's shape without its tokens.
    frequencies: torch.Tensor


def _is_smooth(node: Node) -> bool:
    return node.name in _SMOOTH or node.op is operator.getitem or node.reads is Reads.NOTHING


def _by_token(node: Node, value: torch.Tensor) -> torch.Tensor:
    return value.movedim(node.token_dimension or 0, 0)


def counts_tokens(node: Node) -> bool:
    """Whether it is each token's position."""
    nodes = ancestors(node)
    if node.reads is not Reads.LENGTH or not all(map(_is_smooth, nodes)):
        return False
    return torch.equal(_PROBE.evaluate(nodes, {})[node].flatten(), torch.arange(_PROBE.tokens))


@functools.lru_cache(maxsize=16)
def _find_wave(node: Node) -> _Wave | None:
    nodes = ancestors(node)
    others = [each for each in nodes if not _is_smooth(each)]
    if node.token_dimension is None or [each.name for each in others] not in (["cos"], ["sin"]):
        return None
    (wave,) = others
    values = _PROBE.evaluate(nodes, {})
    angles = values[wave.inputs[0]]

    def with_wave(stand_in: torch.Tensor) -> torch.Tensor:
        return _by_token(node, _PROBE.evaluate(nodes, {wave: stand_in})[node])[1].double()

    amplitude = float(with_wave(torch.ones_like(angles)).flatten()[0])
    if not amplitude or not math.isfinite(amplitude):
        return None
    numbers = with_wave(torch.arange(angles.numel()).view(angles.shape).to(angles)) / amplitude
    frequencies = angles.flatten()[numbers.round().long().clamp(0, angles.numel() - 1)]
    positions = torch.arange(_PROBE.tokens).view(-1, *[1] * frequencies.dim())
    expected = amplitude * wave.op(positions * frequencies)
    is_it = torch.allclose(_by_token(node, values[node]), expected, rtol=1e-6, atol=1e-6)
    return _Wave(wave.name, amplitude, frequencies) if is_it else None


def sinusoid(node: Node, user: Node) -> Value:
    """`node`, in the shape of `user`."""
    if (wave := _find_wave(node)) is None:
        raise UnfitError
    numbered = Rows.of(Value(wave.frequencies.numel()), node)
    frequencies = wave.frequencies.flatten()[broadcast(numbered, node, user).columns.flatten()]
    width = len(frequencies)
    period = next(
        count
        for count in range(1, width + 1)
        if width % count == 0 and (frequencies.view(-1, count) == frequencies[:count]).all()
    )
    listed = ", ".join(map(real, frequencies[:period].tolist()))
    form = f"tpo.sinusoid {wave.function} %sequences amplitude = {real(wave.amplitude)}"
    return Value(width, f"{form} frequencies = [{listed}] : {{r}}", (), user.place)
