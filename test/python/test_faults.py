"""What Python sees when a rank is late, stalls, dies or disagrees, or passes a bad tensor."""

import gc
import os
import re
import signal
import time

import pytest
import torch
import torch.distributed as dist
from comparing import dtype_for, expect_close
from ranks import Pool

import tpo


def make(device, deadline_s=120):
    group = tpo.Group(device=device, deadline_s=deadline_s)
    layer = tpo.nn.ParallelMLP(64, 128, group=group, dtype=dtype_for(device), max_tokens=64)
    x = torch.ones(8, 64, device=device, dtype=dtype_for(device))
    return group, layer, x, run(layer, x)


def run(layer, x):
    y = layer(x)
    layer.group.synchronize()
    return y


def check_mismatch(device):
    group, layer, x, expected = make(device)
    for _ in range(2):  # The error is sticky.
        with pytest.raises(tpo.MismatchError, match=r"rank 1 passed another batch \(14 tokens\)"):
            run(layer, x[dist.get_rank() :])
    group.reset()
    assert torch.equal(run(layer, x), expected)
    group.close()
    with pytest.raises(tpo.ArgumentError, match="the group is closed"):
        layer(x)


def test_a_mismatch_raises_on_every_rank_until_the_group_is_reset(two_ranks, device):
    two_ranks.run(check_mismatch, device.name)


def check_stall(device):
    group, layer, x, expected = make(device, deadline_s=120)
    time.sleep(0.3 * dist.get_rank())
    assert torch.equal(run(layer, x), expected)

    impatient = tpo.Group(device=device, deadline_s=2)
    executable = tpo.Executable(layer.current_plan(), impatient)
    weights = executable.load_weights(tpo.full_state_dict(layer))
    if dist.get_rank() == 0:
        with pytest.raises(tpo.PeerError, match=r"waited 2000 ms .* from rank 1"):
            executable.forward(tpo.Batch([16]), [x], weights)
    dist.barrier()
    with pytest.raises(tpo.PeerError, match="rank 1"):
        executable.forward(tpo.Batch([16]), [x], weights)
    impatient.close()
    group.close()


def test_a_late_rank_is_waited_for_until_the_deadline(two_ranks, device):
    two_ranks.run(check_stall, device.name)


def check_death(device):
    group, layer, _, y = make(device)
    dist.barrier()
    if dist.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(tpo.PeerError, match=r"rank 1.* died"):
        y.sum().backward()
    assert layer.up_proj.weight.grad is None
    group.close()


def test_a_dead_rank_raises_in_the_backward_pass(device):
    with Pool(2) as pool:
        pool.run(check_death, device.name, dying=[1])


def check_fork():
    group, layer, x, expected = make("cpu")
    executable = tpo.Executable(layer.current_plan(), group)
    if (child := os.fork()) == 0:
        del group, layer, expected, executable
        gc.collect()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    dist.barrier()
    assert torch.equal(run(layer, x), expected)
    group.close()


def test_a_forked_child_does_not_end_the_group(two_ranks):
    two_ranks.run(check_fork)


def check_bad_tensors(device):
    group, layer, x, expected = make(device)
    executable, batch = tpo.Executable(layer.current_plan(), group), tpo.Batch([16])
    weights = executable.load_weights(tpo.full_state_dict(layer))
    _, saved = executable.forward(batch, [x], weights)
    shifted = x.new_ones(x.numel() + 1)[1:].view_as(x)
    mistakes = {
        "input 'x' is null": {"inputs": [None]},
        "input x must be a tensor, not list": {"inputs": [[1.0]]},
        "input x has shape [7, 64], not [8, 64]": {"inputs": [x[1:]]},
        "input x is torch.float64, not": {"inputs": [x.double()]},
        "input x is on meta, but the group is on": {"inputs": [x.to("meta")]},
        "input x is not dense and contiguous": {"inputs": [x.T.contiguous().T]},
        "input x is not 16-byte aligned": {"inputs": [shifted]},
        "output y0 has shape [8, 1], not [8, 64]": {"outputs": [x[:, :1]]},
        "the plan takes a list of 1 tensors for: x": {"inputs": x},
        "the plan takes a list of 2 tensors for: gate_proj": {"weights": weights.tensors[:1]},
        "the saved memory has 256 bytes, but this batch needs": {"saved": saved[:256]},
        "there are 3 shards for 2 ranks": {"batch": tpo.Batch([16], [8, 8, 0])},
        "the batch must be a tpo.Batch, not list": {"batch": [16]},
    }
    arguments = {"batch": batch, "inputs": [x], "weights": weights}
    for message, change in mistakes.items():
        with pytest.raises(tpo.ArgumentError, match=re.escape(message)):
            executable.forward(**arguments | change)
    (actual,), _ = executable.forward(**arguments)
    expect_close(actual, expected, x.dtype)
    group.close()


def test_bad_tensors_raise_and_leave_the_group_usable(two_ranks, device):
    two_ranks.run(check_bad_tensors, device.name)


def test_an_exception_in_the_hosts_all_gather_comes_through():
    def all_gather(_):
        raise ConnectionResetError("the store is gone")

    plan = tpo.compile("qwen3-0.6b", tp=2, layers=1, max_tokens=8)
    group = tpo.Group(tpo.Ranks(0, 2, all_gather), device="cpu")
    with pytest.raises(ConnectionResetError, match="the store is gone"):
        tpo.Executable(plan, group)


def test_a_group_needs_a_process_group():
    with pytest.raises(tpo.ArgumentError, match="init_process_group"):
        tpo.Group(device="cpu")
