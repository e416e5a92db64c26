"""What ranks compare in each call, and the bookkeeping of a group."""

import gc
import weakref

import pytest
import torch
import torch.distributed as dist
from small_model import TOKENS, SmallModel, compile_plan
from torch.distributed.device_mesh import init_device_mesh

import tpo

OTHER_MODULE = "rank 1 called another module than rank 0"
OTHER_TOKENS = "rank 1 passed other tokens, labels or loss normalizer than rank 0"


def expect_mismatch(group, message, call):
    with pytest.raises(tpo.MismatchError, match=message):
        call()
    group.reset()


def check_tags(device):
    with tpo.Group(device=device) as group:
        group.barrier((group.rank, 0))  # There is no executable yet.
        model, rank = SmallModel(group), group.rank
        model.launch(tag=(-(2**63), 2**63 - 1))
        group.barrier((5, 6))
        assert group.launches == 1
        expect_mismatch(group, OTHER_MODULE, lambda: model.launch(tag=(rank, 0)))
        assert group.launches == 0
        expect_mismatch(group, OTHER_TOKENS, lambda: model.launch(tag=(0, rank << 62)))
        model.launch(tag=(0, 0))
        expect_mismatch(group, OTHER_TOKENS, lambda: group.barrier((0, rank)))
    assert group.is_closed


def test_tags_are_compared(two_ranks, device):
    two_ranks.run(check_tags, device.name)


def check_calls_without_tags(device):
    with tpo.Group(device=device) as group:
        model = SmallModel(group)
        arguments = model.batch, model.inputs(), model.weights()
        twins = [tpo.Executable(model.plan, group) for _ in range(2)]
        expect_mismatch(group, OTHER_MODULE, lambda: twins[group.rank].launch(*arguments))

        def refuse():
            with pytest.raises(tpo.ArgumentError):
                model.executable.launch(tpo.Batch([1000]), *arguments[1:])

        refuse()
        model.launch()
        if group.rank == 1:
            refuse()
        expect_mismatch(group, OTHER_TOKENS, model.launch)
        if device == "cpu":
            expect_mismatch(group, OTHER_TOKENS, lambda: model.launch(token=group.rank))
        assert model.launch()[0].isfinite().all()


def test_an_executable_tags_its_own_calls(two_ranks, device):
    two_ranks.run(check_calls_without_tags, device.name)


def check_replays(fault):
    with tpo.Group(device="cuda") as group:
        small, graph = SmallModel(group), torch.cuda.CUDAGraph()
        executable, arguments = small.executable, (small.batch, small.inputs(), small.weights())
        (expected,) = executable.launch(*arguments)
        with torch.cuda.graph(graph):
            (logits,) = executable.launch(*arguments)
        large = SmallModel(group, max_tokens=4096)
        assert large.plan.shared_bytes > small.plan.shared_bytes
        large.launch()
        tpo.Executable.release(small.plan, group)
        assert small.executable is executable

        executable.prepare_replay(TOKENS, small.batch)
        graph.replay()
        torch.testing.assert_close(logits, expected, atol=2e-2, rtol=0)
        del graph
        if fault == "tag":
            with pytest.raises(tpo.MismatchError, match=OTHER_TOKENS):
                executable.prepare_replay(TOKENS, small.batch, tag=(0, group.rank))
        else:
            with pytest.raises(tpo.MismatchError, match="rank 1 began a forward, but rank 0 a gra"):
                large.launch() if group.rank else executable.prepare_replay(TOKENS, small.batch)


@pytest.mark.gpu
@pytest.mark.parametrize("fault", ["tag", "order"])
def test_replays_are_compared_also_after_the_group_has_grown(two_ranks, fault):
    two_ranks.run(check_replays, fault)


def check_release(device):
    with tpo.Group(device=device) as group:
        model = SmallModel(group)
        model.launch()
        executable = model.executable
        tpo.Executable.release(model.plan, group)
        assert executable.is_closed
        model.launch()
        assert group.launches == 2

        plan = compile_plan(group, max_tokens=32)
        tpo.Executable.of(plan, group)
        tpo.Executable.release(plan, group)
        tpo.Executable.release(plan, group)
        plan = weakref.ref(plan)
        gc.collect()
        assert plan() is None


def test_a_released_plan_is_forgotten(two_ranks, device):
    two_ranks.run(check_release, device.name)


def check_meshes():
    square = init_device_mesh("cpu", (1, 2), mesh_dim_names=("dp", "tp"))
    with pytest.raises(tpo.ArgumentError, match=r'2 dimensions; .* as mesh\["tp"\]'):
        tpo.Group.of(square)
    meshes = [square["tp"], *(init_device_mesh("cpu", (2,), mesh_dim_names=(n,)) for n in "ab")]
    assert meshes[1].get_group() is meshes[2].get_group()
    groups = [tpo.Group.of(mesh) for mesh in meshes]
    assert [group.given_mesh for group in groups] == meshes
    assert tpo.Group.of(square["tp"]) is groups[0]
    assert tpo.Group(meshes[1].get_group(), device="cpu").given_mesh is None
    assert groups[0].exchange_rows(dist.get_rank()) == [0, 1]
    for group in groups:
        group.close()


def test_a_group_takes_a_mesh(two_ranks):
    two_ranks.run(check_meshes)
