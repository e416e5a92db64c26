"""PyTorch functions as the targets of custom calls, against the unsharded model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.distributed as dist
from comparing import dtype_for, expect_close, group_on
from ranks import Pool
from running import Device
from torch import Tensor

import tpo

GRAPH = """
!h = tensor<?x32x!element>
!i = tensor<?x48x!element>
func.func @main(%x: !h) -> !h {
  %w_up = tpo.parameter "up" : tensor<48x32x!element>
  %taps = tpo.parameter "taps" : tensor<48x3x!element>
  %slope = tpo.parameter "slope" : tensor<1x!element>
  %w_down = tpo.parameter "down" : tensor<32x48x!element>
  %up = tpo.linear %x, %w_up : !h, tensor<48x32x!element> -> !i
  %mixed = tpo.custom_call "conv"(%up, %taps)
      {rule = #tpo.sharding_rule<(split<1>, split<0>) -> split<1>, mixes_tokens>}
      : (!i, tensor<48x3x!element>) -> !i
  %bent = tpo.custom_call "bend"(%mixed, %slope)
      {rule = #tpo.sharding_rule<(split<1>, replicated) -> split<1>>, opaque = "2"}
      : (!i, tensor<1x!element>) -> !i
  %y = tpo.linear %bent, %w_down : !i, tensor<32x48x!element> -> !h
  return %y : !h
}
"""
SHAPES = {"up": (48, 32), "taps": (48, 3), "slope": (1,), "down": (32, 48)}
LENGTHS, SHARDS = [40, 0, 1, 2, 77], [85, 35]


def convolve(call: tpo.CustomCall, x: Tensor, taps: Tensor) -> Tensor:
    assert call.positions is not None
    y = x * taps[:, 0]
    for back in range(1, taps.shape[1]):
        y[back:] += x[:-back] * taps[:, back] * (call.positions[back:, None] >= back)
    return y


def bend(call: tpo.CustomCall, x: Tensor, slope: Tensor) -> Tensor:
    assert call.batch is None
    assert call.offsets == ((0, 24 * dist.get_rank()), (0, 0))
    return torch.mul(x.tanh(), int(call.opaque) * slope, out=call.outputs[0])


def bend_backward(
    call: tpo.CustomCall, gradients: Sequence[Tensor], x: Tensor, slope: Tensor
) -> tuple[Tensor, Tensor]:
    scaled, bent = int(call.opaque) * gradients[0].float(), x.float().tanh()
    return scaled * slope * (1 - bent**2), (scaled * bent).sum().reshape(1)


def unsharded(x: Tensor, state: dict[str, Tensor], lengths: Sequence[int]) -> Tensor:
    kernel = state["taps"].flip(1).unsqueeze(1)
    mixed = [
        torch.conv1d(torch.nn.functional.pad(each.T, (2, 0)), kernel, groups=48).T
        for each in (x @ state["up"].T).split([length for length in lengths if length])
    ]
    return (2 * state["slope"] * torch.cat(mixed).tanh()) @ state["down"].T


def slice_of(name: str, whole: Tensor) -> Tensor:
    return whole if name == "slope" else whole.chunk(2, int(name == "down"))[dist.get_rank()]


def make_model(dtype: torch.dtype) -> tuple[Tensor, dict[str, Tensor]]:
    tpo.register_target("conv", convolve)
    tpo.register_target("bend", bend, bend_backward)
    torch.manual_seed(0)
    state = {name: (torch.randn(shape) / 3).to(dtype).float() for name, shape in SHAPES.items()}
    return torch.randn(sum(LENGTHS), 32).to(dtype).float(), state


def check_training(device: str, cluster: Path, frozen: str, recompute: str, compiles: bool) -> None:
    group, dtype = group_on(device), dtype_for(device)
    x, state = make_model(dtype)
    for name, whole in {**state, "x": x}.items():
        whole.requires_grad_(name != frozen)
    expected = unsharded(x, state, LENGTHS)
    expected.square().sum().backward()

    def leaf(part: Tensor) -> Tensor:
        return part.detach().to(device, dtype).contiguous().requires_grad_(part.requires_grad)

    rows = tpo.Batch(LENGTHS, SHARDS).rows_of(group.rank, 2)
    own, parameters = leaf(x[rows]), [leaf(slice_of(*each)) for each in state.items()]
    options = {"cluster": cluster, "strategy": "pipelined", "recompute": recompute}
    function = tpo.Function.of(tpo.Graph(GRAPH), group, list(state), max_tokens=128, **options)

    def run(own: Tensor, parameters: list[Tensor]) -> Tensor:
        return function([own], parameters, dtype, SHARDS, LENGTHS)[0]

    y = (torch.compile(run, backend="aot_eager") if compiles else run)(own, parameters)
    y.square().sum().backward()
    expect_close(y, expected[rows], dtype)
    expect_close(own.grad, x.grad[rows], dtype)
    for (name, whole), parameter in zip(state.items(), parameters, strict=True):
        if name == frozen:
            assert parameter.grad is None
        else:
            expect_close(parameter.grad, slice_of(name, whole.grad), dtype, name)


@pytest.mark.parametrize(
    ("frozen", "recompute", "compiles"),
    [("", "none", False), ("taps", "full", False), ("slope", "none", True)],
)
def test_a_convolution_split_by_channels_trains_as_the_whole_model_does(
    two_ranks: Pool, device: Device, slow_cluster: Path, frozen: str, recompute: str, compiles: bool
) -> None:
    two_ranks.run(check_training, device.name, slow_cluster, frozen, recompute, compiles)


def start(group: tpo.Group, cluster: Path) -> tuple[tpo.Executable, Any, Tensor, dict[str, Tensor]]:
    dtype = dtype_for(group.device.type)
    x, state = make_model(dtype)
    graph = tpo.Graph(f"!element = {'f32' if dtype == torch.float32 else 'f16'} {GRAPH}")
    plan = tpo.compile(graph, tp=2, max_tokens=128, cluster=cluster, strategy="pipelined")
    assert plan.targets == ("bend", "conv")
    executable = tpo.Executable(plan, group)
    return executable, executable.load_weights(state), x, state


def check_failures(device: str, cluster: Path) -> None:
    def launch_with(forward: Callable[..., Any] | None) -> None:
        with tpo.Group(device=device, deadline_s=60) as group:
            executable, weights, x, state = start(group, cluster)
            batch = tpo.Batch(LENGTHS, SHARDS)
            rows = batch.rows_of(group.rank, 2)
            inputs = [x[rows].to(device, dtype_for(device))]
            (y,) = executable.launch(batch, inputs, weights)
            expect_close(y, unsharded(x, state, LENGTHS)[rows], y.dtype)
            dist.barrier()
            if forward:
                tpo.register_target("bend", forward)
            executable.launch(batch, inputs, weights)
            group.synchronize()

    failure, cause = KeyError("mine"), OSError("its cause")

    def fail(*_: object) -> None:
        raise failure from cause

    if dist.get_rank() == 0:
        for _ in range(2):
            with pytest.raises(tpo.DeviceError, match="rank 1"):
                launch_with(None)
        return
    with pytest.raises(KeyError) as raised:
        launch_with(fail)
    assert raised.value is failure
    assert failure.__cause__ is cause
    message = r"function of 'bend' returned \[24\] as result 0, not a tensor of shape \[\d+, 24\]"
    with pytest.raises(tpo.ArgumentError, match=message):
        launch_with(lambda call, x, slope: x[0])


def test_an_exception_reaches_the_caller_and_ends_the_other_rank(
    two_ranks: Pool, device: Device, slow_cluster: Path
) -> None:
    two_ranks.run(check_failures, device.name, slow_cluster)


def check_missing_target() -> None:
    x, state = make_model(torch.float32)
    graph = tpo.Graph(GRAPH.replace("bend", "unheard_of"))
    function = tpo.Function.of(graph, group_on("cpu"), list(state), max_tokens=128)
    parameters = [slice_of(*each).contiguous() for each in state.items()]
    arguments = [x[:60]], parameters, torch.float32, [60, 60]
    with pytest.raises(tpo.ArgumentError, match="calls the target 'unheard_of', which is not regi"):
        function(*arguments)
    tpo.register_target("unheard_of", lambda call, x, slope: x * 0)
    assert not function(*arguments)[0].any()


def test_a_missing_target_is_refused_by_name(two_ranks: Pool) -> None:
    two_ranks.run(check_missing_target)


def check_replays(cluster: Path) -> None:
    with tpo.Group(device="cuda", deadline_s=60) as group:
        executable, weights, x, state = start(group, cluster)
        bucket = tpo.Batch([24] * 5)
        rows = bucket.rows_of(group.rank, 2)
        own, graph = x[rows].to("cuda", torch.float16), torch.cuda.CUDAGraph()
        executable.launch(bucket, [own], weights)
        with torch.cuda.graph(graph):
            (y,) = executable.launch(bucket, [own], weights)
        for lengths in (LENGTHS, [3, 90]):
            executable.prepare_replay(120, tpo.Batch(lengths))
            graph.replay()
            expected = unsharded(x[: sum(lengths)], state, lengths)[rows]
            expect_close(y[: len(expected)], expected, torch.float16)
        del graph


@pytest.mark.gpu
def test_a_cuda_graph_replays_the_calls_on_other_sequences(
    two_ranks: Pool, slow_cluster: Path
) -> None:
    two_ranks.run(check_replays, slow_cluster)
