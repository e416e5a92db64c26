"""A graph with f32 tensors in a bf16 plan, against PyTorch."""

from pathlib import Path

import pytest
import torch
from comparing import expect_close, group_on

import tpo

GRAPH = Path(__file__).parents[2] / "tools" / "Inputs" / "mixed-types.mlir"
SHAPES = {"norm": [64], "up": [200, 64], "shift": [200], "down": [64, 200], "gamma": [64]}
SHARDS = [5, 12]


def reference(x, norm, up, shift, down, gamma):
    inner = torch.nn.functional.rms_norm(x.sigmoid(), [64], norm, 1e-6) @ up.T + shift
    return x * gamma + x.sigmoid() * (torch.nn.functional.silu(inner) @ down.T), x * gamma


def check_mixed_graph(device):
    group, graph = group_on(device), tpo.Graph(GRAPH.read_text())
    torch.manual_seed(0)
    state = {name: (torch.randn(shape) / 4).requires_grad_() for name, shape in SHAPES.items()}
    x = torch.randn(sum(SHARDS), 64, requires_grad=True)
    seeds = torch.randn(2, *x.shape)
    y, scaled = reference(x, **state)
    torch.autograd.backward([y, scaled], list(seeds))

    function = tpo.Function.of(graph, group, list(state), max_tokens=32)
    plan = function.variant(torch.bfloat16, "1" * len(state)).plan
    parts = {each.name: each.parts[0] for each in plan.signature(group.rank).weights}
    own = tpo.Batch([len(x)], SHARDS).rows_of(group.rank, group.size)

    def leaf(tensor):
        return tensor.detach().to(group.device, copy=True).requires_grad_()

    local = {name: leaf(parts[name].view_of(each)) for name, each in state.items()}
    shard = leaf(x[own])
    results = function([shard], list(local.values()), torch.bfloat16, SHARDS)
    torch.autograd.backward(results, [each.to(group.device) for each in (seeds[0][own], seeds[1])])

    assert [each.dtype for each in results] == [torch.float32] * 2
    expect_close(results[0], y[own], torch.bfloat16, "y")
    expect_close(results[1], scaled, torch.float32, "scaled")
    expect_close(shard.grad, x.grad[own], torch.bfloat16, "x")
    for name, each in local.items():
        precision = torch.float32 if name == "gamma" else torch.bfloat16
        expect_close(each.grad, parts[name].view_of(state[name].grad), precision, name)

    executable = tpo.Executable.of(plan, group)
    weights = executable.load_weights(state)
    wide = {info.name for info in weights.infos if info.dtype == "f32"}
    assert wide == {"shift", "gamma"}
    with pytest.raises(tpo.ArgumentError, match=r"is torch\.bfloat16, not torch\.float32"):
        executable.bind([each.bfloat16() for each in weights.tensors])


def test_f32_tensors_keep_their_precision(two_ranks, device):
    two_ranks.run(check_mixed_graph, device.name)
