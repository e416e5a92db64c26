"""Makes transformers' routers and experts one operator each, where tpo's ops equal them.

A module's shapes make it a candidate, and its results on random values decide.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import nn

from tpo._import.experts import FUNCTIONS, Experts, Routed, Router
from tpo._import.modules import is_stock
from tpo._import.nodes import is_close
from tpo._import.trace.markers import like, mark
from tpo._import.trace.recorder import aside
from tpo._import.trace.twin import Twin
from tpo.errors import ArgumentError

_TOKENS, _INNER_WIDTH = 16, 4
#: Values of several sizes show a clamp, and tell the two GELUs apart.
_SIZES = (1, 4, 32)


def mark_mixtures(twin: Twin) -> None:
    if any(getattr(each, "output_router_logits", False) for each in twin.configs):
        raise ArgumentError(
            "a sharded model has no balancing loss; set output_router_logits=False in the config"
        )
    for path, module in twin.modules.items():
        if not _is_plain(module):
            continue
        shapes = {name: e.shape for name, e in module._parameters.items() if e is not None}
        dimensions = {name: len(each) for name, each in shapes.items()}
        if dimensions == {"weight": 2} and isinstance(vars(module).get("top_k"), int):
            vars(module)["forward"] = functools.partial(_route, twin, path)
        elif dimensions == {"gate_up_proj": 3, "down_proj": 3}:
            experts, hidden, inner = shapes["down_proj"]
            if shapes["gate_up_proj"] == (experts, 2 * inner, hidden):
                vars(module)["forward"] = functools.partial(_run_experts, twin, path)


def _is_plain(module: nn.Module) -> bool:
    """Random values would not show all that a buffer, a child or the user's code may do."""
    if not module._parameters or "forward" in vars(module) or not is_stock(type(module).forward):
        return False
    inside = list(module.modules())
    return not any(each._buffers for each in inside) and not any(e._parameters for e in inside[1:])


def _route(twin: Twin, path: str, *args: Any, **kwargs: Any) -> Any:
    module = twin.modules[path]
    is_usual = len(args) == 1 and not kwargs and args[0].dim() == 2
    routers = aside(lambda: _recognize_router(twin.originals[path])) if is_usual else None
    if routers is None:
        return type(module).forward(module, *args, **kwargs)
    (x,), experts = args, module.weight.size(0)
    widths = [(experts, x.dtype), (module.top_k, x.dtype), (module.top_k, torch.long)]
    results = [((x.size(0), width), dtype) for width, dtype in widths]
    return tuple(mark(routers, [x, module.weight], results))


def _run_experts(twin: Twin, path: str, *args: Any, **kwargs: Any) -> Any:
    module = twin.modules[path]
    is_usual = len(args) == 3 and not kwargs and all(each.dim() == 2 for each in args)
    slots = args[1].size(1) if is_usual else 0
    experts = aside(lambda: _recognize_experts(twin.originals[path], slots)) if slots else None
    if experts is None:
        return type(module).forward(module, *args, **kwargs)
    return mark(experts, [*args, module.gate_up_proj, module.down_proj], [like(args[0])])[0]


def _try_out(original: nn.Module, parameters: dict[str, torch.Tensor], *operands: Any) -> Any:
    """None if it fails."""
    copy = Twin(original)
    copy.root._parameters.update(parameters)
    for config in copy.configs:
        config._experts_implementation = "eager"
    try:
        return type(copy.root).forward(copy.root, *operands)
    except Exception:
        return None


def _recognize_router(original: Any) -> list[Router] | None:
    generator, (experts, hidden) = torch.Generator().manual_seed(0), original.weight.shape
    weight = torch.randn(experts, hidden, generator=generator) * hidden**-0.5
    x = torch.randn(_TOKENS, hidden, generator=generator)
    x = torch.cat([x / 4, x, 4 * x])
    found = _try_out(original, {"weight": weight}, x)
    if not isinstance(found, tuple) or len(found) != len(Routed):
        return None
    for normalizes in (False, True):
        routers = [Router(each, original.top_k, normalizes) for each in Routed]
        if all(is_close(given, e(x, weight)) for given, e in zip(found, routers, strict=True)):
            return routers
    return None


def _recognize_experts(original: Any, slots: int) -> Experts | None:
    """On narrow experts, since the real ones may take gigabytes."""
    generator, (experts, hidden, _) = torch.Generator().manual_seed(0), original.down_proj.shape
    gate_up = torch.randn(experts, 2 * _INNER_WIDTH, hidden, generator=generator) * hidden**-0.5
    down = torch.randn(experts, hidden, _INNER_WIDTH, generator=generator)
    weights, indices = torch.rand(_TOKENS, experts, generator=generator).topk(min(slots, experts))
    x, parameters = torch.randn(_TOKENS, hidden, generator=generator), {"down_proj": down}
    parameters["gate_up_proj"] = gate_up
    trials = [(size * x, indices, weights) for size in _SIZES]
    found = [_try_out(original, parameters, *each) for each in trials]
    for candidate in map(Experts, FUNCTIONS):
        pairs = zip(found, trials, strict=True)
        if all(is_close(given, candidate(*each, gate_up, down)) for given, each in pairs):
            return candidate
    return None
