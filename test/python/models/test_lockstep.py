"""Modules whose ranks fall out of step, and what must not grow as they run."""

import contextlib
import copy
import itertools

import pytest
import torch
import torch.distributed as dist
from oracle import random_model
from ranks import Pool
from sharding import AWKWARD, QWEN, batch_of, ddp, fsdp, mesh_of, shard

import tpo

IDS = torch.arange(8)[None]
OTHER_BATCH = "passed other tokens, labels or loss normalizer"


def skip_a_bad_batch(model, rank):
    for step in range(2):
        with contextlib.suppress(tpo.ArgumentError):
            model(IDS + step + 500 * (rank == 1 and step == 0))


def swap_backward_passes(model, rank):
    losses = [model(IDS + step, labels=IDS).loss for step in range(2)]
    losses[rank].backward()


def swap_models(model, rank):
    [model, copy.deepcopy(model)][rank](IDS)


def check_models():
    rank = dist.get_rank()
    with tpo.Group(device="cpu", deadline_s=60) as group:
        model = shard(random_model(QWEN), "cpu", group=group)
        for message, mistake in [
            (OTHER_BATCH, lambda: model(IDS + rank)),
            (OTHER_BATCH, lambda: model(IDS, labels=IDS + rank)),
            (OTHER_BATCH, lambda: model(IDS, labels=IDS + rank, return_logits=True)),
            (OTHER_BATCH, lambda: model(IDS, labels=IDS, num_items_in_batch=7 + rank)),
            (OTHER_BATCH, lambda: skip_a_bad_batch(model, rank)),
            (OTHER_BATCH, lambda: swap_backward_passes(model, rank)),
            ("called another module", lambda: swap_models(model, rank)),
        ]:
            model(IDS, labels=IDS).loss.backward()
            with pytest.raises(tpo.MismatchError, match=message):
                mistake()
            group.reset()


def test_every_call_of_a_model_is_compared(two_ranks):
    two_ranks.run(check_models)


def check_layers():
    rank, x = dist.get_rank(), torch.ones(4, 16)
    with tpo.Group(device="cpu", deadline_s=60) as group:
        layers = [tpo.nn.ParallelMLP(16, 32, group=group, max_tokens=64) for _ in range(2)]
        compiled = [torch.compile(each, fullgraph=True, backend="aot_eager") for each in layers]
        for pair in (layers, compiled):
            pair[0](x), pair[1](x)
            with pytest.raises(tpo.MismatchError, match="called another module"):
                pair[rank](x)
            group.reset()
        if rank == 1:
            with pytest.raises(tpo.ArgumentError):
                layers[0](x[:, 1:])
        with pytest.raises(tpo.MismatchError, match="skipped a call"):
            layers[0](x)


def test_equal_layers_are_told_apart_and_a_skipped_call_is_noticed(two_ranks):
    two_ranks.run(check_layers)


def check_failed_replica(wrap):
    mesh, original = mesh_of(2), random_model(AWKWARD)
    with tpo.Group(mesh["tp"], deadline_s=60) as group:
        model = tpo.shard(original, group, max_tokens=128)
        wrapped, optimizer = wrap(model, mesh), torch.optim.SGD(model.parameters(), 1)
        wrapped(**batch_of(0)).loss.backward()
        if dist.get_rank() < 2:
            with pytest.raises(tpo.MismatchError):
                group.barrier((dist.get_rank(), 0))
        with pytest.raises(tpo.GroupError, match="the optimizer's step is refused"):
            optimizer.step()
        group.reset()
        torch.testing.assert_close(tpo.full_state_dict(model), original.state_dict())


@pytest.mark.parametrize("wrap", [ddp, fsdp])
def test_a_failure_in_one_replica_stops_the_step_in_all(wrap):
    with Pool(4) as pool:  # The refused step would break the groups that other tests share.
        pool.run(check_failed_replica, wrap)


def check_bounded():
    with tpo.Group(device="cpu") as group:
        layer, counts = tpo.nn.ParallelMLP(16, 32, True, group=group, max_tokens=64), []
        first = layer(x := torch.ones(4, 16))
        (expected,) = torch.autograd.grad(layer(x).sum(), layer.up_proj.weight)
        for mask in itertools.islice(itertools.product([False, True], repeat=6), 1, 13):
            for parameter, is_trained in zip(layer.parameters(), mask, strict=True):
                parameter.requires_grad_(is_trained)
            layer(x).sum().backward()
            counts.append(sum(not each.is_closed for each in group._executables))
        assert counts[-1] == counts[-4] == 8
        layer.requires_grad_().zero_grad()
        first.sum().backward()  # Its executable has been released since.
        assert torch.equal(layer.up_proj.weight.grad.to_local(), expected.to_local())


def test_executables_for_sets_of_frozen_weights_are_bounded(two_ranks):
    two_ranks.run(check_bounded)
