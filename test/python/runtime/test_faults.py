"""What Python sees when a rank is late, stalls, dies or disagrees, or passes a bad tensor."""

import gc
import os
import re
import signal
import time
import weakref

import pytest
import torch
import torch.distributed as dist
from comparing import dtype_for, expect_close
from ranks import Pool
from running import tiny_config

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


def check_growth(device):
    group, small, x, expected = make(device)
    plain = tpo.Executable(small.current_plan(), group)
    weights = plain.load_weights(tpo.full_state_dict(small))
    large = tpo.nn.ParallelMLP(256, 128, group=group, dtype=x.dtype, max_tokens=64)
    assert large.current_plan().shared_bytes > small.current_plan().shared_bytes
    run(large, wide := x.repeat(1, 4))

    expected.sum().backward()
    assert torch.equal(run(small, x), expected)
    assert torch.equal(plain.forward(tpo.Batch([16]), [x], weights)[0][0], expected)
    with pytest.raises(tpo.MismatchError, match=r"rank 1 launched another plan.*no_grad"):
        run(large, wide) if dist.get_rank() else run(small, x)
    for layer, rows in [(small, x), (large, wide)]:
        with pytest.raises(tpo.MismatchError):
            run(layer, rows)
    group.close()


def test_layers_of_all_sizes_are_compared_and_break_together(two_ranks, device):
    two_ranks.run(check_growth, device.name)


def check_attention_after_growth():
    group, layers = tpo.Group(device="cpu"), []
    small, large = (
        tpo.compile(tiny_config(), tp=2, layers=1, dtype="f32", max_tokens=tokens)
        for tokens in (8, 512)
    )
    assert large.shared_bytes > small.shared_bytes
    executable, batch = tpo.Executable(small, group), tpo.Batch([4])
    executable.set_attention(lambda call: layers.append(call.layer))
    tpo.Executable(large, group)
    gc.collect()
    inputs = executable.allocate(executable.signature.inputs, batch)
    executable.launch(batch, inputs, executable.allocate(executable.signature.weights))
    assert layers == [0]
    group.close()


def test_an_executable_keeps_its_attention_when_the_group_grows(two_ranks):
    two_ranks.run(check_attention_after_growth)


def check_gathers(device):
    group, layer, x, _ = make(device)
    with pytest.raises(tpo.MismatchError, match="rank 1 began a barrier, but rank 0 a forward"):
        group.exchange_rows(8) if dist.get_rank() else run(layer, x)
    group.close()

    impatient = tpo.Group(device=device, deadline_s=1)
    tpo.Executable(layer.current_plan(), impatient)
    if dist.get_rank() == 0:
        with pytest.raises(tpo.PeerError, match="waited 1000 ms for the same barrier from rank 1"):
            impatient.exchange_rows(8)
    dist.barrier()
    impatient.close()


def test_a_gather_on_the_host_keeps_the_deadline(two_ranks, device):
    two_ranks.run(check_gathers, device.name)


def check_death_before_a_gather(has_started):
    group, layer, x, _ = make("cpu")
    if not has_started:
        group.reset()
    dist.barrier()
    if dist.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(tpo.PeerError, match="rank 1, which has died" if has_started else "failed"):
        tpo.clip_grad_norm_(layer, 1.0) if has_started else layer(x)


@pytest.mark.parametrize("has_started", [False, True])
def test_a_dead_rank_raises_in_a_gather(has_started):
    with Pool(2) as pool:
        pool.run(check_death_before_a_gather, has_started, dying=[1])


def check_default_groups():
    groups = []
    for _ in range(3):
        layer = tpo.nn.ParallelMLP(64, 128, group=(members := dist.new_group()), max_tokens=64)
        layer(torch.ones(8, 64))
        groups.append(weakref.ref(layer.group))
        dist.barrier()
        dist.destroy_process_group(members)
    gc.collect()
    assert [each() for each in groups] == [None, None, layer.group]


def test_the_group_of_a_destroyed_process_group_is_freed():
    with Pool(2, environment={"CUDA_VISIBLE_DEVICES": ""}) as pool:
        pool.run(check_default_groups)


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
