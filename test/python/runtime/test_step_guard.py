"""A failed call's gradients never reach the weights, with no help from the training loop."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import torch
import torch.distributed as dist
from ranks import Pool
from small_model import SmallModel, stall_gpu

import tpo


def fail(model):
    """Rank 1 spoils a backward pass. On a GPU it stalls, which no host sees, so no call raises."""
    group = model.group
    if group.device.type == "cuda":
        model.differentiate(lambda: stall_gpu(6) if group.rank == 1 else None)
        return
    with pytest.raises(tpo.MismatchError):
        model.differentiate(backward_tag=(group.rank, 0))


def snapshot(optimizer):
    (options,) = optimizer.param_groups
    states = [value for state in optimizer.state.values() for value in state.values()]
    return [each.detach().clone() for each in [*options["params"], *states]]


@contextlib.contextmanager
def refused(optimizer, before, message):
    with pytest.raises(tpo.GroupError, match=f"step is refused: .*{message}"):
        yield
    assert all(map(torch.equal, snapshot(optimizer), before))


def train(model, optimizer, step):
    """One good step. Returns what it leaves."""
    before = snapshot(optimizer)
    optimizer.zero_grad()
    model.differentiate()
    step()
    after = snapshot(optimizer)
    assert not all(map(torch.equal, after, before))
    assert all(each.isfinite().all() for each in after)
    return after


def start(device, members=None):
    """A model whose ranks are close enough together for a short deadline."""
    with tpo.Group(members, device=device) as patient:
        model = SmallModel(patient, mode="train")
        model.differentiate()
        torch.optim.AdamW(model.parameters, fused=True).step()
        dist.barrier()
    model.group = tpo.Group(members, device=device, deadline_s=3 if device == "cuda" else 120)
    return model.group, model


def check_step(device, kind):
    group, model = start(device)
    optimizer = torch.optim.AdamW(model.parameters, fused=kind != "compiled")
    step = torch.compile(optimizer.step, backend="eager") if kind == "compiled" else optimizer.step
    good = train(model, optimizer, step)

    fail(model)
    for _ in range(2):
        with refused(optimizer, good, "rank 1.*; reset or close the group on every rank"):
            step()
    group.reset()
    with refused(optimizer, good, "its gradients are from before a failure"):
        step()
    model.differentiate()
    with refused(optimizer, good, "its gradients are from before a failure"):
        step()
    train(model, optimizer, step)
    group.close()


@pytest.mark.parametrize("kind", ["fused", "compiled"])
def test_a_step_is_refused_until_the_gradients_are_new(two_ranks, device, kind):
    two_ranks.run(check_step, device.name, kind)


def check_closure(device):
    group, model = start(device)
    optimizer = torch.optim.SGD(model.parameters, lr=0.1)
    good = train(model, optimizer, optimizer.step)
    with refused(optimizer, good, "rank 1"):
        optimizer.step(lambda: fail(model))
    group.reset()

    def closure():
        optimizer.zero_grad()
        return model.differentiate()

    assert optimizer.step(closure=closure).isfinite().all()
    assert not all(map(torch.equal, snapshot(optimizer), good))
    group.close()


def test_a_closure_is_checked_once_it_has_run(two_ranks, device):
    two_ranks.run(check_closure, device.name)


def check_scaler():
    group, model = start("cpu")
    optimizer = torch.optim.SGD(model.parameters, lr=1, fused=True)
    scaler = torch.amp.GradScaler("cpu", init_scale=4)
    scaler.scale(torch.ones(()))
    before = snapshot(optimizer)
    fail(model)
    with refused(optimizer, before, "rank 1"):
        scaler.step(optimizer)
    group.reset()
    optimizer.zero_grad()
    model.differentiate()
    expected = before[-1] - model.parameters[-1].grad / 4
    scaler.step(optimizer)
    torch.testing.assert_close(model.parameters[-1].detach(), expected)
    group.close()


def test_a_scaler_goes_on_with_its_scale_after_a_refusal(two_ranks):
    two_ranks.run(check_scaler)


def check_closed_group():
    group, model = start("cpu")
    fail(model)
    group.close()
    optimizer = torch.optim.SGD(model.parameters, lr=1)
    with refused(optimizer, snapshot(optimizer), "from before a failure"):
        optimizer.step()
    (other := torch.zeros(1, requires_grad=True)).grad = torch.ones(1)
    torch.optim.SGD([other], lr=1).step()
    assert other.item() == -1


def test_a_closed_group_holds_up_only_its_own_gradients(two_ranks):
    two_ranks.run(check_closed_group)


def check_skipped_step():
    group, model = start("cpu")
    optimizer = torch.optim.SGD(model.parameters, lr=1)
    model.differentiate()
    with pytest.raises(tpo.MismatchError, match="rank 1 began a forward, but rank 0 a barrier"):
        model.differentiate() if group.rank else optimizer.step()
    group.close()


def test_ranks_step_together(two_ranks):
    two_ranks.run(check_skipped_step)


def check_stale_on_one_rank():
    group, model = start("cpu")
    optimizer = torch.optim.SGD(model.parameters, lr=1)
    fail(model)
    group.reset()
    if group.rank == 0:
        optimizer.zero_grad()
    model.differentiate()
    with refused(optimizer, snapshot(optimizer), "rank 1"):
        optimizer.step()
    group.close()


def test_no_rank_steps_if_one_has_kept_its_gradients(two_ranks):
    two_ranks.run(check_stale_on_one_rank)


def check_replicas(device):
    rank = dist.get_rank()
    members = [dist.new_group(each) for each in ([0, 1], [2, 3])][rank // 2]
    replicas = [dist.new_group(each) for each in ([0, 2], [1, 3])][rank % 2]
    group, model = start(device, members)
    for _ in range(1 + rank):
        group.add_replicas(replicas)
    optimizer = torch.optim.SGD(model.parameters, lr=0.1)
    dist.barrier()
    good = train(model, optimizer, optimizer.step)

    fail(model) if rank < 2 else model.differentiate()
    dist.barrier()
    with refused(
        optimizer, good, "rank 1" if rank < 2 else f"failed on rank {rank - 2} of the job"
    ):
        optimizer.step()
    if rank < 2:
        group.reset()
    with refused(optimizer, good, "from before a failure"):
        optimizer.step()
    dist.barrier()
    train(model, optimizer, optimizer.step)
    group.close()


def test_healthy_replicas_refuse_too(device):
    with Pool(4) as pool:  # The refused step would break the groups that other tests share.
        pool.run(check_replicas, device.name)


def test_ranks_that_are_threads_each_take_their_own_step():
    barrier, pieces = Barrier(2), [b"", b""]

    def run(rank):
        def all_gather(mine):
            pieces[rank] = mine
            barrier.wait()
            everyone = list(pieces)
            barrier.wait()
            return everyone

        with tpo.Group(tpo.Ranks(rank, 2, all_gather), device="cpu", deadline_s=60) as group:
            model = SmallModel(group, mode="train")
            optimizer = torch.optim.SGD(model.parameters, lr=0.1)
            for _ in range(5):
                train(model, optimizer, optimizer.step)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(run, range(2)))


def check_idle_group():
    (idle, failing), (group, model) = start("cpu"), start("cpu")
    fail(failing)
    idle.reset()
    optimizer = torch.optim.SGD(model.parameters, lr=0.1)
    train(model, optimizer, optimizer.step)
    for each in (idle, group):
        each.close()


def test_a_group_that_stays_idle_after_its_reset_holds_up_no_step(two_ranks):
    two_ranks.run(check_idle_group)
